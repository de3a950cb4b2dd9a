"""The command line."""

from __future__ import annotations

import sys

from loaderscope.linux.stderr import say
from loaderscope.model.errors import LoaderscopeError, UsageError


def main() -> None:
    """The one place where errors become exit codes."""
    arguments = sys.argv[1:]
    try:
        # The launcher lives as long as the job, so it stays clear of Typer and Rich.
        if arguments[:1] == ["run"] and arguments[1:2] not in (["--help"], ["-h"]):
            from loaderscope.launcher import supervising

            sys.exit(supervising.launch(arguments[1:]))
        from loaderscope.cli.app import app

        app(prog_name="loaderscope")
    except LoaderscopeError as error:
        say(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
