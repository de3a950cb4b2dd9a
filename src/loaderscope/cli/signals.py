"""Waiting for the job while passing signals on to it, each exactly once."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
import sys
from types import FrameType

_NAMES = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_WITNESS_PATIENCE = 0.1


class Relay:
    """The job shares our process group, so that it keeps the terminal.

    A signal to the whole group, like Ctrl-C or a scheduler's, has reached the job already; one to us alone has not.
    Only an idle third member of the group, which dies of the first kind, can tell them apart.
    """

    def __init__(self) -> None:
        self._job: subprocess.Popen[bytes] | None = None
        self._witness: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._relaying = False
        wanted = (getattr(signal, name) for name in _NAMES)
        # One that is ignored, as under nohup, stays so for the job.
        self._before = {n: signal.signal(n, self._caught) for n in wanted if signal.getsignal(n) is not signal.SIG_IGN}

    def follow(self, job: subprocess.Popen[bytes]) -> None:
        self._job = job
        self._call_witness()
        while self._early:
            job.send_signal(self._early.pop(0))

    def wait(self) -> int:
        assert self._job is not None
        code = self._job.wait()
        if self._witness is not None:
            self._witness.kill()
            self._witness.communicate()
        return code

    def restore(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _call_witness(self) -> None:
        with contextlib.suppress(OSError):
            self._witness = subprocess.Popen(
                ["/bin/sh", "-c", "ulimit -c 0; exec cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

    def _caught(self, number: int, frame: FrameType | None) -> None:
        self._early.append(number)
        if self._job is None or self._relaying:
            return
        self._relaying = True
        while self._early and self._job.returncode is None:
            number = self._early.pop(0)
            if not self._witnessed(number):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._job.pid, number)
        self._relaying = False

    def _witnessed(self, number: int) -> bool:
        if self._witness is None:
            return False
        try:
            code = self._witness.wait(_WITNESS_PATIENCE)
        except subprocess.TimeoutExpired:
            if not _is_dying(self._witness.pid):
                return False
            code = self._witness.wait()
        self._witness.communicate()
        self._call_witness()
        return code == -number


def _is_dying(pid: int) -> bool:
    """On a busy machine, a process that got a fatal signal can take long to get a core and die."""
    try:
        with open(f"/proc/{pid}/status") as status:
            return any(int(line.split()[1], 16) for line in status if line.startswith("ShdPnd"))
    except OSError:
        return False


def exit_like(code: int) -> int:
    """Die of the job's signal too, so that a shell or scheduler sees what it would have seen."""
    if code < 0:
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return 128 - code if code < 0 else code
