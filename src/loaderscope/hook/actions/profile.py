"""Where a fetch spends its time, from samples of the stack."""

from __future__ import annotations

import collections
import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TypeVar

from loaderscope.adapters import pytorch
from loaderscope.census.inspection import is_user_file
from loaderscope.hook import fetching, frames, helper
from loaderscope.hook.actions import stacks
from loaderscope.hook.frames import Position
from loaderscope.linux.unpatched import time
from loaderscope.model.probes import Profile, ProfiledLine, TakeProfile, Transform

Key = TypeVar("Key")
Chain = tuple[Position, ...]
_INTERVAL = 0.005
_LONGEST = 30.0
_QUICK_SWITCH = 0.0002
_CALLS = (".__call__", ".forward")
_WRAPPERS = ("Module.", "Compose.", "Sequential.", "Transform.", "OpOverload")

_usual_switch: float | None = None


def answer(request: TakeProfile) -> Profile:
    held: dict[Chain, float] = collections.defaultdict(float)
    inside: dict[Chain, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    transforms: dict[Chain, dict[str, float]] = collections.defaultdict(lambda: collections.defaultdict(float))
    samples = 0
    began = time.monotonic()
    previous = began
    deadline = began + min(request.seconds, _LONGEST)
    with _quick_switches():
        while previous < deadline and not helper.stopping.wait(_INTERVAL):
            # A call that holds the GIL delays the sample, so each one weighs as much as the time since the last.
            now = time.monotonic()
            weight = now - previous
            previous = now
            samples = samples + 1
            if positions := _inside_fetch() if fetching.current else []:
                chain = tuple(position for position in positions if is_user_file(position[1])) or (positions[-1],)
                library = [function for function, _, _ in positions[: positions.index(chain[0])]]
                held[chain] += weight
                inside[chain][library[0] if library else ""] += 1
                if transform := _transform_among(library):
                    transforms[chain][transform] += weight
    total = sum(held.values())
    lines = [
        ProfiledLine(
            **stacks.describe(*chain[0])._asdict(),
            share=weight / total,
            callers=[function for function, _, _ in chain[1:]],
            inside=inside[chain].most_common(1)[0][0] or None,
            transforms=[Transform(name, part / total) for name, part in _largest(transforms[chain], 3)],
        )
        for chain, weight in _largest(held, 12)
    ]
    return Profile(samples=samples, seconds=previous - began, fetching_seconds=total, lines=lines)


def _largest(weights: dict[Key, float], most: int) -> list[tuple[Key, float]]:
    return sorted(weights.items(), key=lambda item: -item[1])[:most]


def _inside_fetch() -> list[Position]:
    """The frames above torch's fetcher, or the fetcher's own when it calls native code."""
    positions = [frames.position_of(frame) for frame in frames.running_frames()]
    depth = next((depth for depth, (_, file, _) in enumerate(positions) if pytorch.is_fetcher_file(file)), None)
    return [] if depth is None else positions[: depth or 1]


def _transform_among(functions: list[str]) -> str | None:
    """The outermost callable object of a library's that is more than a wrapper, such as torchvision's `Resize`."""
    calls = [name for name in functions if name.endswith((*_CALLS, ".transform")) and not name.startswith(_WRAPPERS)]
    return calls[-1].rpartition(".")[0] if calls else None


@contextlib.contextmanager
def _quick_switches() -> Iterator[None]:
    """A sample waits up to 5 ms for the GIL, and so would mostly land on the next call that releases it."""
    global _usual_switch
    if _usual_switch is not None:  # another profile is under way
        yield
        return
    _usual_switch = sys.getswitchinterval()
    sys.setswitchinterval(_QUICK_SWITCH)
    try:
        yield
    finally:
        _restore_switch()


def _restore_switch() -> None:
    global _usual_switch
    if _usual_switch is not None and abs(sys.getswitchinterval() - _QUICK_SWITCH) < 2e-6:
        sys.setswitchinterval(_usual_switch)
    _usual_switch = None


os.register_at_fork(after_in_child=_restore_switch)
