"""`loaderscope demo`."""

from __future__ import annotations

from typing import Annotated

import typer

from loaderscope import examples
from loaderscope.cli.serve import NoBrowserOption, PortOption, announce


def command(
    example: Annotated[str, typer.Argument(metavar="[EXAMPLE]", help=", ".join(examples.CATALOGUE))] = examples.DEFAULT,
    port: PortOption = None,
    no_browser: NoBrowserOption = False,
) -> None:
    """Run a built-in job that has a real problem, and open the page."""
    from loaderscope.ui.demo_jobs import DemoJobs

    demo = DemoJobs(example)
    from loaderscope.ui import server

    def begin(link: str) -> None:
        demo.switch(example)
        announce(link, browse=not no_browser)

    try:
        server.serve(None, begin, port=port, demo=demo)
    finally:
        demo.close()
