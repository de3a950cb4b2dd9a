"""The job's running frames, as plain data."""

from __future__ import annotations

import linecache
import sys
import threading
from types import FrameType
from typing import Any

from loaderscope.census.inspection import is_own_file, is_user_file, shown_file
from loaderscope.hook import guard, trainer
from loaderscope.model import words
from loaderscope.store import quotations

_MOST_FRAMES = 128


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
        frame = None if frame.f_code.co_name == "_worker_loop" else frame.f_back
    return frames


def place_of(frame: FrameType) -> tuple[str, str, int | None]:
    code = frame.f_code
    return getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno


def as_json(function: str, file: str, line: int | None) -> dict[str, Any]:
    user = is_user_file(file)
    source = quotations.source_line(linecache.getlines(file), line) if user else ""
    function, file, source = map(words.printable, (function, quotations.mask_urls(shown_file(file)), source))
    return {"function": function, "file": file, "line": line, "user": user, "source": source}
