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
from collections.abc import Callable, Iterator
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
    attempts = iter(functools.partial(lock.acquire, timeout=seconds), None)
    os.register_at_fork(before=_releasing_if(attempts, lock))
    _free_in_children(lock)


def hold_across_forks(lock: threading.RLock, seconds: float) -> None:
    """The same, but no other thread can take the lock until the fork is done."""
    # It is not held after a timeout, or when this was called in the middle of the fork.
    is_held = map(operator.methodcaller("_is_owned"), itertools.repeat(lock))
    acquire = functools.partial(lock.acquire, timeout=seconds)
    os.register_at_fork(before=acquire, after_in_parent=_releasing_if(is_held, lock))
    _free_in_children(lock)


def _releasing_if(conditions: Iterator[bool], lock: threading.RLock) -> Callable[[], object]:
    """Built-ins only. They are lazy, so each call takes the next condition, and releases the lock if it is true."""
    releases = {True: lock.release, False: tuple}
    return map(operator.methodcaller("__call__"), map(releases.__getitem__, conditions)).__next__


def _free_in_children(lock: threading.RLock) -> None:
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


def _code_of(handler: object) -> object:
    handler = getattr(handler, "func", handler)
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    """A handler is given the frame that it interrupts. That shows one that has since taken itself off."""
    values = list(frame.f_locals.values())
    values += [item for value in values if type(value) is tuple for item in value]
    return any(value is caller for value in values)
