"""What is marked on the time axis: epoch starts, worker restarts, deaths and captures."""

from __future__ import annotations

import signal
from typing import NamedTuple

import numpy as np

from loaderscope.model import words
from loaderscope.model.events import CaptureEvent, DeathEvent, EpochEvent, Event
from loaderscope.render import palette
from loaderscope.render.scope import ProcessSlot, Scope

MOST_OF_A_KIND = 40
_SAME_MOMENT = 2.0


class Kind(NamedTuple):
    hint: str
    colour: str
    marker: str
    symbol: str


KINDS = {
    "epoch": Kind("An epoch began.", palette.GREY, "dot", "│"),
    "restart": Kind("Workers were replaced by new processes.", palette.GREY, "inverted_triangle", "▼"),
    "death": Kind("A process was killed or failed.", palette.DEATH, "x", "✕"),
    "capture": Kind("memray recorded allocations, which slows that process.", palette.VIOLET, "square", "■"),
}


class Mark(NamedTuple):
    kind: str
    time: float
    text: str
    seconds: float = 0


class Marks(NamedTuple):
    shown: list[Mark]
    counts: dict[str, int]
    """How many of each kind lie in this time. Of too many, an even sample is shown."""


def marks(scope: Scope, slots: list[ProcessSlot], start: float, end: float) -> Marks:
    found: dict[str, list[Mark]] = {kind: [] for kind in KINDS}
    for event in scope.node.events:
        if start <= event.time <= end and (mark := _mark(scope, event)):
            found[mark.kind].append(mark)
    restarts = found["restart"]
    times = np.concatenate([[], *(slot.restarts for slot in slots)])
    for time in np.sort(times[(start <= times) & (times <= end)]).tolist():
        if not restarts or time > restarts[-1].time + _SAME_MOMENT:
            restarts.append(Mark("restart", time, "Workers restarted"))
    shown = [mark for kind in found.values() for mark in kind[:: len(kind) // (MOST_OF_A_KIND + 1) + 1]]
    return Marks(shown, {kind: len(each) for kind, each in found.items() if each})


def _mark(scope: Scope, event: Event) -> Mark | None:
    match event:
        case EpochEvent() if event.loader == scope.loader:
            return Mark("epoch", event.time, f"Epoch {event.epoch} began")
        case DeathEvent():
            return Mark("death", event.time, f"{_name(scope, event.process)} died: {ending(event.code)}")
        case CaptureEvent():
            seconds = max(event.seconds, 0)
            text = f"{_name(scope, event.process)} captured for {words.duration(seconds)}"
            return Mark("capture", event.time, text, seconds)
    return None


def _name(scope: Scope, key: int | None) -> str:
    process = None if key is None else scope.node.processes.get(key)
    return process.label.capitalize() if process else "A process"


def ending(code: int | None) -> str:
    if code is None:
        return "cause unknown"
    if code >= 0:
        return f"exit code {code}"
    return next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
