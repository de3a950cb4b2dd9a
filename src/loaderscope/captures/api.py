"""Taking a capture and waiting for it, and its result as data."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass

from loaderscope.captures import layout, naming, targets
from loaderscope.captures.captures import Capture, Line
from loaderscope.captures.pending import PendingCapture, ProcessGone
from loaderscope.model import words
from loaderscope.model.records import FORMAT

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


def rows(lines: tuple[Line, ...]) -> list[list[str]]:
    """The few lines worth reading."""
    return [
        [words.size(line.bytes), naming.place(line.function, line.file, line.line), line.source]
        for line in lines[:_LINES_SHOWN]
        if line.bytes >= lines[0].bytes / 1000
    ]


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
