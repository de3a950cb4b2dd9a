"""How workers ended. None is reaped or kept alive here, since torch's own checks depend on that."""

import os
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from loaderscope.hook import channel
from loaderscope.linux.unpatched import posix
from loaderscope.model import spool


class _Worker(NamedTuple):
    state: dict[str, int | None]
    """The attributes of its `Popen`, which still hold the exit code once that has been freed."""
    is_child: bool


_unreported: dict[int, _Worker] = {}


def follow(workers: list[BaseProcess]) -> None:
    for process in workers:
        if (popen := getattr(process, "_popen", None)) is not None:
            _unreported[popen.pid] = _Worker(vars(popen), is_child=popen.method != "forkserver")


def forget() -> None:
    _unreported.clear()


def report() -> dict[int, int]:
    """Tell the collector of those that have ended since the last call."""
    codes = {pid: code for pid, worker in _unreported.copy().items() if (code := _code_of(pid, worker)) is not None}
    if codes:
        channel.send(spool.Exits(codes))
    for pid in codes:
        _unreported.pop(pid, None)
    return codes


def _code_of(pid: int, worker: _Worker) -> int | None:
    code = worker.state["returncode"]
    if code is not None or not worker.is_child or not hasattr(posix, "waitid"):
        return code
    try:
        ended = posix.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    if ended is None:
        return None
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
