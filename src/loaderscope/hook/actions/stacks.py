"""What this process is doing right now."""

from __future__ import annotations

from typing import Any

from loaderscope.hook import fetching, frames
from loaderscope.linux.unpatched import time


def answer() -> dict[str, Any]:
    places = [frames.place_of(frame) for frame in frames.running_frames()]
    started, indices = fetching.current or (None, [])
    return {
        "frames": [frames.as_json(*place) for place in places],
        "indices": fetching.whole_indices(indices, 1024),
        "fetching_seconds": started and time.monotonic() - started,
    }
