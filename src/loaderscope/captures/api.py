"""Taking a capture and waiting for it: `Run.flame` and `loaderscope flame`."""

from __future__ import annotations

import dataclasses
import html
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from loaderscope.captures import layout, naming, targets
from loaderscope.captures.captures import Capture, Line
from loaderscope.captures.pending import PendingCapture, ProcessGone
from loaderscope.model import words
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.records import FORMAT
from loaderscope.store.reader import RunFolder

_ATTEMPTS = 3
_LINES_SHOWN = 8


@dataclass(frozen=True)
class Flame:
    html: str
    """The path of the offline flamegraph."""
    top: tuple[Line, ...]
    summary: str
    evidence: tuple[str, ...]
    partial: str | None
    held_bytes: int
    peak_bytes: int
    growth_bytes: int | None
    seconds: float
    host: str
    pid: int
    rank: int | None
    role: str
    loader: int | None
    worker: int | None

    def as_json(self) -> dict[str, object]:
        fields = dataclasses.asdict(self)
        return {"format": FORMAT} | fields | {"top": list(fields["top"]), "evidence": list(self.evidence)}

    def _repr_html_(self) -> str:
        sentences = "".join(f"<li>{html.escape(each)}</li>" for each in filter(None, [self.partial, *self.evidence]))
        return (
            f"<div class='tex2jax_ignore mathjax_ignore'><p><b>{html.escape(self.summary)}</b></p><ul>{sentences}</ul>"
            f"{naming.html_table(['Still held', 'Where', 'Source'], rows(self.top))}"
            f"<p><small>{html.escape(naming.title_of(self))}. Flamegraph: {html.escape(self.html)}</small></p></div>"
        )


def rows(lines: tuple[Line, ...]) -> list[list[str]]:
    """The few lines worth reading."""
    return [
        [words.size(line.bytes), naming.place(line.function, line.file, line.line), line.source]
        for line in lines[:_LINES_SHOWN]
        if line.bytes >= lines[0].bytes / 1000
    ]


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
    capture = take(
        lambda: targets.chosen(run, worker, loader, rank), seconds, native=native, python_allocators=python_allocators
    )
    return result(capture)


def take(
    choose: Callable[[], targets.Target],
    seconds: float,
    *,
    native: bool,
    python_allocators: bool,
    watch: Callable[[PendingCapture], None] = lambda pending: None,
) -> Capture:
    """A first interrupt ends the capture early and keeps it. A second one is raised."""
    layout.check_seconds(seconds)

    def attempt() -> Capture:
        node, process = choose()
        return _follow(
            PendingCapture(node, process, seconds, native=native, python_allocators=python_allocators), watch
        )

    for _ in range(_ATTEMPTS - 1):
        try:
            return attempt()
        except ProcessGone:
            time.sleep(0.5)
    return attempt()


def _follow(pending: PendingCapture, watch: Callable[[PendingCapture], None]) -> Capture:
    def wait() -> Capture:
        while (capture := pending.poll()) is None:
            watch(pending)
            time.sleep(0.05)
        return capture

    try:
        return wait()
    except KeyboardInterrupt:
        pending.cancel()
        return wait()


def result(capture: Capture, page: Path | None = None) -> Flame:
    """Writes the flamegraph to `page`, or beside the capture."""
    from loaderscope.captures import pages

    flags = 0 if page else os.O_EXCL
    page = (page or capture.folder / layout.PAGE_FILE).absolute()
    text = pages.standalone(capture).encode(errors="replace")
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
