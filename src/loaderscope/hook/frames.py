"""The job's running frames."""

from __future__ import annotations

import sys
import threading
from types import FrameType

from loaderscope.adapters import pytorch
from loaderscope.census.inspection import is_own_file
from loaderscope.hook import guard, trainer

_MOST_FRAMES = 128
Position = tuple[str, str, int | None]
"""A function, its file and the line."""


def loop_thread() -> int | None:
    """The thread that loads batches in a worker, or asks for them in the trainer."""
    iterations = [] if guard.is_worker else list(trainer.iterations)
    waiting = [iteration for iteration in iterations if iteration.waiting_since is not None]
    return next((iteration.thread for iteration in waiting + iterations), threading.main_thread().ident)


def running_frames() -> list[FrameType]:
    """Innermost first. A forked worker's stack stops at its own loop, where the trainer's old frames begin."""
    frames: list[FrameType] = []
    frame = sys._current_frames().get(loop_thread() or 0)
    while frame is not None and len(frames) < _MOST_FRAMES:
        if not is_own_file(frame.f_code.co_filename):
            frames.append(frame)
        frame = None if frame.f_code.co_name == pytorch.WORKER_LOOP else frame.f_back
    return frames


def position_of(frame: FrameType) -> Position:
    code = frame.f_code
    return getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno
