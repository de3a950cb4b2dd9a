"""`loaderscope doctor`."""

from __future__ import annotations

from typing import Annotated

import typer

from loaderscope.cli import output
from loaderscope.store import home, log

_COLOURS = {"ok": "green", "limited": "yellow", "missing": "yellow"}


def command(
    run: output.RunArgument = None,
    logs: Annotated[bool, typer.Option("--logs", help="Print the logs of a run's helper processes instead.")] = False,
) -> None:
    """Say what works on this machine, and how to get the rest."""
    if logs or run is not None:
        _print_logs(run)
    else:
        _check_machine()


def _print_logs(run: str | None) -> None:
    folder = home.find_run(run)
    found = list(log.read(folder))
    for path, lines in found:
        output.line(str(path), "bold")
        for line in lines:
            output.line(f"  {line}")
    if not found:
        output.line(f"{folder} has no logs.")


def _check_machine() -> None:
    from loaderscope.cli import checks

    for name, check in checks.CHECKS.items():
        result = check()
        output.line(f"{result.state:<8} {name}", _COLOURS[result.state])
        for text in filter(None, (result.found, result.remedy)):
            output.line(text, indent=9)
