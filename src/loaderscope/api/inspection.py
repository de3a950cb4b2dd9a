"""A capture and the stacks as the public interface hands them out: their data, which a notebook can also show."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from loaderscope.captures import api, layout, targets
from loaderscope.captures import stacks as job_stacks
from loaderscope.captures.captures import Capture
from loaderscope.model.errors import LoaderscopeError
from loaderscope.store.reader import RunFolder


@dataclass(frozen=True)
class Flame(api.Flame):
    """The lines that hold a process's memory, and what that does and does not explain."""

    def _repr_html_(self) -> str:
        from loaderscope.render import inspection
        from loaderscope.ui import notebook_displays

        return notebook_displays.plain(inspection.flame_for_notebook(self))


@dataclass(frozen=True)
class Stacks(job_stacks.Stacks):
    """What each live process is doing, and where the crashed ones were."""

    def _repr_html_(self) -> str:
        from loaderscope.render import inspection
        from loaderscope.ui import notebook_displays

        return notebook_displays.plain(inspection.stacks_for_notebook(self))


def stacks(run: RunFolder) -> Stacks:
    found = job_stacks.stacks(run)
    return Stacks(processes=found.processes, deaths=found.deaths)


def flame(
    run: RunFolder,
    worker: int | None = 0,
    seconds: float = 5,
    *,
    loader: int | None = None,
    rank: int | None = None,
    native: bool = False,
    python_allocators: bool = False,
) -> Flame:
    """Capture a worker, or the trainer for `worker=None`."""
    capture = api.take(
        lambda: targets.chosen(run, worker, loader, rank), seconds, native=native, python_allocators=python_allocators
    )
    return result(capture)


def result(capture: Capture, page: Path | None = None) -> Flame:
    """Writes the flamegraph to `page`, or beside the capture."""
    from loaderscope.render import flamegraph

    flags = 0 if page else os.O_EXCL
    page = (page or capture.folder / layout.PAGE_FILE).absolute()
    text = flamegraph.standalone(capture).encode(errors="replace")
    try:
        with open(page, "wb", opener=lambda name, mode: os.open(name, mode | flags, 0o600 if flags else 0o666)) as file:
            file.write(text)
    except OSError as error:
        raise LoaderscopeError(
            f"Cannot write {page}: {error.strerror}. The capture is kept, and `loaderscope serve` shows it."
        ) from error
    process = capture.process
    explained = capture.explanation
    return Flame(
        html=str(page),
        top=capture.lines("held"),
        summary=explained.summary,
        evidence=explained.evidence,
        partial=capture.partial,
        held_bytes=capture.stacks.held.bytes,
        peak_bytes=capture.stacks.peak.bytes,
        growth_bytes=explained.growth,
        seconds=capture.about.seconds,
        host=process.host,
        pid=process.pid,
        rank=process.rank,
        role=process.role,
        loader=process.loader,
        worker=process.worker,
    )
