"""In the launcher's own child: tell the launcher of each signal that is handled here, so it does not pass that on.

One `kill` may name both processes, and nothing outside a process can see that it got a signal. A signal with no handler
needs no word, since a second one would change nothing.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
from os import getppid, kill

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

LAUNCHER_VARIABLE = "LOADERSCOPE_LAUNCHER"
RELAYED = tuple(
    getattr(_signal, name)
    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
)
RECEIPTS: dict[int, int] = dict(zip(RELAYED, range(getattr(_signal, "SIGRTMIN", 0) + 8, _signal.NSIG), strict=False))
"""The real-time signal by which the job says that it got each of those."""
if not hasattr(_signal, "SIGRTMIN"):
    RECEIPTS.clear()


class _Telling:
    def __init__(self, handler: Callable[[int, FrameType | None], object], launcher: int) -> None:
        self.handler = handler
        self._launcher = launcher

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            if getppid() == self._launcher:  # not in a fork, and the launcher still lives
                kill(self._launcher, RECEIPTS[number])
        except (ProcessLookupError, PermissionError):
            pass
        try:
            self.handler(number, frame)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # as if we were not here
            raise


def arm(launcher: int) -> None:
    """`signal.signal` and `signal.getsignal` go on giving the job's own handlers."""
    set_handler = _signal.signal
    get_handler = _signal.getsignal

    def signal(number: int, handler: object, /) -> object:
        if number in RECEIPTS and callable(handler):
            handler = _Telling(handler, launcher)
        return _unwrapped(set_handler(number, handler))

    def getsignal(number: int, /) -> object:
        return _unwrapped(get_handler(number))

    signal.__doc__ = set_handler.__doc__
    getsignal.__doc__ = get_handler.__doc__
    _signal.signal = signal
    _signal.getsignal = getsignal
    if callable(interrupt := get_handler(_signal.SIGINT)):
        signal(_signal.SIGINT, interrupt)


def _unwrapped(handler: object) -> object:
    return handler.handler if isinstance(handler, _Telling) else handler
