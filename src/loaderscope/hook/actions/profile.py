"""Where a fetch spends its time, from samples of the stack."""

from __future__ import annotations

import collections
import time
from typing import Any

from loaderscope.census.inspection import is_user_file
from loaderscope.hook import fetching, frames, helper

_INTERVAL = 0.005
_LONGEST = 30.0


def answer(seconds: float = 2.0) -> dict[str, Any]:
    """Each line is the user's innermost, with the user's callers and the library function it was in most."""
    deadline = time.monotonic() + min(seconds, _LONGEST)
    held: collections.Counter[Any] = collections.Counter()
    inside: dict[Any, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    fetch_seconds, samples, began = 0.0, 0, time.monotonic()
    previous = began
    while previous < deadline and not helper.stopping.wait(_INTERVAL):
        # A call that holds the GIL delays the sample, so each one weighs as much as the time since the last.
        now = time.monotonic()
        weight, previous, samples = now - previous, now, samples + 1
        places = _inside_fetch() if fetching.current else []
        if places:
            chain = tuple(place for place in places if is_user_file(place[1])) or (places[0],)
            held[chain] += weight  # type: ignore[assignment]
            inside[chain][places[0][0] if places[0] != chain[0] else ""] += 1
            fetch_seconds += weight
    return {
        "samples": samples,
        "seconds": previous - began,
        "fetching_seconds": fetch_seconds,
        "lines": [
            frames.as_json(*chain[0])
            | {
                "share": weight / fetch_seconds,
                "callers": [function for function, _, _ in chain[1:]],
                "inside": inside[chain].most_common(1)[0][0] or None,
            }
            for chain, weight in held.most_common(12)
        ],
    }


def _inside_fetch() -> list[tuple[str, str, int | None]]:
    places = [frames.place_of(frame) for frame in frames.running_frames()]
    fetches = [depth for depth, (_, file, _) in enumerate(places) if file.endswith("_utils/fetch.py")]
    return places[: fetches[-1] or 1] if fetches else []
