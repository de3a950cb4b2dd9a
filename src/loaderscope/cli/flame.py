"""`loaderscope flame`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from loaderscope.cli import output
from loaderscope.model.errors import LoaderscopeError, UsageError

_NATIVE = "Add C and C++ frames. It slows the process more, and reading the capture takes some seconds."
_ALLOCATORS = "Trace each Python object. It can slow the process several times over, and soon meets the size limit."


def command(
    run: output.RunArgument = None,
    worker: Annotated[int | None, typer.Option(metavar="N", min=0, help="Default: the one that grows most.")] = None,
    trainer: Annotated[bool, typer.Option("--trainer", help="Capture the trainer, not a worker.")] = False,
    loader: Annotated[int | None, typer.Option(metavar="N", min=0, help="The loader whose worker it is.")] = None,
    rank: Annotated[int | None, typer.Option(metavar="R", min=0, help="The rank whose process it is.")] = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to capture. Ctrl-C ends it early.")] = 5,
    native: Annotated[bool, typer.Option("--native", help=_NATIVE)] = False,
    python_allocators: Annotated[bool, typer.Option("--python-allocators", help=_ALLOCATORS)] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the flamegraph here.")] = None,
    json: output.JsonOption = False,
) -> None:
    """Capture a live worker with memray, and show which lines hold its memory."""
    from loaderscope.api import inspection
    from loaderscope.captures import api, layout, naming, targets
    from loaderscope.store.reader import RunFolder

    if trainer and worker is not None:
        raise UsageError("--worker and --trainer name different processes. Give one of them.")
    layout.check_seconds(seconds)
    if html is not None and (html.is_dir() or not os.access(html if html.exists() else html.parent, os.W_OK)):
        raise LoaderscopeError(f"Cannot write {html}. Name a file in a folder that exists, and that you may write to.")
    folder = RunFolder(run)

    def choose() -> targets.Target:
        if trainer or worker is not None:
            return targets.chosen(folder, worker, loader, rank)
        return targets.fastest_growing(folder, loader, rank)

    with _progress() as show:
        capture = api.take(
            choose,
            seconds,
            native=native,
            python_allocators=python_allocators,
            watch=lambda pending: show(*pending.progress),
        )
    flame = inspection.result(capture, html)
    if json:
        output.as_json(flame.as_json())
        return
    output.line(naming.title_of(flame), "dim")
    if flame.partial:
        output.line(flame.partial, "yellow")
    output.line(flame.summary, "bold")
    for sentence in flame.evidence:
        output.line(f"- {sentence}", indent=2)
    if flame.top:
        output.line()
        output.table(["Still held", "Where", "Source"], api.rows(flame.top))
    output.line()
    output.line(f"Flamegraph: {flame.html}")


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str, float], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("Ctrl-C ends it early"))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Choosing the process", total=1)
        yield lambda text, share: bar.update(task, description=text, completed=share)
