"""`loaderscope serve`."""

from __future__ import annotations

from typing import Annotated

import typer

from loaderscope.cli import output

PortOption = Annotated[int | None, typer.Option(metavar="N", help="Default: 5017, or any free port if it is taken.")]
NoBrowserOption = Annotated[bool, typer.Option("--no-browser", help="Only print the link.")]


def command(
    run: output.RunArgument = None,
    port: PortOption = None,
    address: Annotated[str, typer.Option(metavar="A", help="The address to listen on.")] = "127.0.0.1",
    no_browser: NoBrowserOption = False,
) -> None:
    """Serve the page, before, during or after a job."""
    from loaderscope.store.reader import RunFolder

    path = None if run is None else RunFolder(run).path
    from loaderscope.ui import server

    server.serve(path, lambda link: announce(link, browse=not no_browser), port=port, address=address)


def announce(link: str, *, browse: bool) -> None:
    print(f"The page is at {link}\nPress Ctrl-C to stop.", flush=True)
    if browse:
        from loaderscope.ui import opener

        opener.browse(link)
