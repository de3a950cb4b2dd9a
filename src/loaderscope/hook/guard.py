"""The guard between the hook and the job: an error of ours turns the hook off, with one warning."""

from __future__ import annotations

import contextlib
import functools
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, ParamSpec

from loaderscope.census.inspection import is_user_file
from loaderscope.hook import channel

Arguments = ParamSpec("Arguments")
is_worker = False
"""Workers leave the warning to the collector, so that there is one and not one each."""


def guarded(function: Callable[Arguments, object]) -> Callable[Arguments, None]:
    @functools.wraps(function)
    def guard(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if channel.on:
            try:
                function(*args, **kwargs)
            except Exception as error:  # noqa: BLE001 - the guard itself
                caught(error)

    return guard


def caught(error: Exception) -> None:
    """For the code that runs on every batch, which catches for itself to spare the wrapper's cost."""
    if _belongs_to_job(error):
        del error  # or it would keep this frame, and with it the job's, alive in a cycle
        raise
    turn_off(f"{type(error).__name__}: {error}")


def turn_off(reason: str) -> None:
    """The collector prints the warning, once for all processes."""
    try:
        channel.send("off", why=reason[:500])
    except OSError:
        with contextlib.suppress(OSError, ValueError):
            if not is_worker:
                print(f"loaderscope: the hook is off ({reason}). The job runs on.", file=sys.stderr)
    channel.on = False


def _belongs_to_job(error: BaseException) -> bool:
    """A signal handler can raise in the middle of our code, as torch's does when a worker dies."""
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(code in handlers or (is_user_file(code.co_filename) and code.co_filename[:1] != "<") for code in codes)


def _code_of(handler: Any) -> object:
    handler = getattr(handler, "func", handler)
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)
