"""Timing each fetch and its collate, in whichever process does the loading."""

from __future__ import annotations

import functools
from math import nan
from typing import TYPE_CHECKING, Any, Protocol

from loaderscope.hook import channel, digests, guard
from loaderscope.hook.weak import WeakSet
from loaderscope.linux.unpatched import time
from loaderscope.model import spool

if TYPE_CHECKING:
    from loaderscope.adapters import pytorch

    class Fetcher(pytorch.Fetcher, Protocol):
        timer: Timer
        """Ours, once its fetches are timed."""


# A trainer that loads this fast by itself skips the record of each start, which would double the hook's cost.
_HOT_LOOP_SECONDS = 0.001

wants_digests = False
current: tuple[float, object] | None = None
"""When the fetch in progress began, and its indices."""
fetchers: WeakSet[Fetcher] = WeakSet()


class Timer:
    """Stands in for the fetcher's `collate_fn`, and holds the last fetch's times."""

    def __init__(self, fetcher: Fetcher, digester: digests.Digester | None) -> None:
        self.collate_fn = fetcher.collate_fn
        self._digester = digester
        self.fetch = self.collate = nan
        self.reported_start = False
        self._position = 0

    def __call__(self, samples: object) -> object:
        if self._digester is not None:
            self._digester.take(samples)
        started = time.monotonic()
        batch = self.collate_fn(samples)
        self.collate = time.monotonic() - started
        return batch

    def report_start(self, started: float, indices: object) -> None:
        try:
            numbers = whole_indices(indices, spool.MOST_INDICES)
            head = spool.FETCH_START.pack(started, len(indices) if type(indices) is list else 1)
            channel.send_frame(spool.FETCH_START_FRAME, head + spool.pack_indices(numbers))
        except Exception as error:  # noqa: BLE001 - the guard
            guard.caught(error)

    def report_end(self) -> None:
        try:
            body = spool.FETCH_END.pack(time.monotonic(), self.fetch, self.collate, self._position % 2**32)
            channel.send_frame(spool.FETCH_END_FRAME, body)
            self._position += 1
        except Exception as error:  # noqa: BLE001 - the guard
            guard.caught(error)


def whole_indices(indices: object, most: int) -> list[int]:
    """Only whole numbers are kept. Any other key could be sample data."""
    listed: list[Any] = indices[:most] if type(indices) is list else [indices]
    kind = type(listed[0]) if listed else int
    if kind is not int and kind.__module__ == "numpy" and kind.__name__.startswith(("int", "uint")):
        listed = [int(index) for index in listed if type(index) is kind]
    return [index for index in listed if type(index) is int and -(2**63) <= index < 2**63]


def forget() -> None:
    global current, wants_digests
    current = None
    wants_digests = False
    fetchers.clear()


@guard.guarded
def time_fetches(fetcher: Fetcher) -> None:
    global wants_digests
    digester = digests.Digester(fetcher) if wants_digests else None
    wants_digests = False
    fetcher.timer = fetcher.collate_fn = Timer(fetcher, digester)
    # A wrapper stored on the fetcher would make a cycle, and delay the closing of the dataset's generator.
    fetcher.__class__ = _timed(type(fetcher))
    fetchers.add(fetcher)


@functools.cache
def _timed(base: type[Fetcher]) -> type:
    def fetch(self: Fetcher, possibly_batched_index: object) -> object:
        global current
        timer = self.timer
        started = time.monotonic()
        current = (started, possibly_batched_index)
        timer.reported_start = guard.is_worker or not timer.fetch < _HOT_LOOP_SECONDS
        if timer.reported_start and channel.on:
            timer.report_start(started, possibly_batched_index)
        timer.fetch = timer.collate = nan
        try:
            batch = base.fetch(self, possibly_batched_index)
            timer.fetch = time.monotonic() - started - timer.collate
            return batch
        finally:
            current = None
            if guard.is_worker and channel.on:
                timer.report_end()

    return type(base.__name__, (base,), {"fetch": fetch, "__module__": base.__module__})
