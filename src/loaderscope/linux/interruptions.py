"""Telling our own errors from those of a signal handler of the job's, which can raise in the middle of our code."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import os
import signal
import threading
import traceback
from types import FrameType, TracebackType


class suppress(contextlib.suppress):
    """For code on the job's own threads: what a signal handler raised passes through."""

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        return bool(error is not None and super().__exit__(kind, error, trace) and not is_from_handler(error))


def is_from_handler(error: BaseException) -> bool:
    """Whether a signal handler raised this, as torch's does when a worker dies. Whoever caught it must raise it on."""
    installed = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(frame.f_code in installed or _was_given(frame, caller) for caller, frame in itertools.pairwise(frames))


def wait_before_forks(lock: threading.RLock, seconds: float) -> None:
    """A fork waits for the lock, and the child finds it free.

    Without running Python code in the parent, since what a handler raises in a fork's callback is dropped.
    """
    # Lazy, so each fork takes one step: the lock is released at once, and only if it was had.
    attempts = iter(functools.partial(lock.acquire, timeout=seconds), None)
    releases = {True: lock.release, False: tuple}
    steps = map(operator.methodcaller("__call__"), map(releases.__getitem__, attempts))
    os.register_at_fork(before=steps.__next__, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


def _code_of(handler: object) -> object:
    handler = getattr(handler, "func", handler)
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    """A handler is given the frame that it interrupts. That shows one that has since taken itself off."""
    values = list(frame.f_locals.values())
    values += [item for value in values if type(value) is tuple for item in value]
    return any(value is caller for value in values)
