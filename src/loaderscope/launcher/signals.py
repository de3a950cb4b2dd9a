"""Waiting for the job while passing signals on to it, each exactly once."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
import time
from types import FrameType

from loaderscope.hook.site._loaderscope_signals import RECEIPTS, RELAYED
from loaderscope.linux import procfs

_WITNESS_PATIENCE = 0.25
_SAME_KILL_SECONDS = 0.5
"""A signal that the job got by itself so shortly before us came from the same command."""
_BUSY_PATIENCE = 2.0


class Relay:
    """The job shares our process group, so that it keeps the terminal.

    A signal to the whole group, like Ctrl-C or a scheduler's, has reached the job already; one to us alone has not.
    An idle third member of the group, which dies of the first kind, tells them apart. A signal to us and the job by
    their pids passes that witness by, so a Python job also sends a receipt for each that it handles.
    """

    def __init__(self) -> None:
        self._job: subprocess.Popen[bytes] | None = None
        self._witness: subprocess.Popen[bytes] | None = None
        self._caught: list[tuple[int, float]] = []
        self._relaying = False
        self._received: dict[int, float] = {}
        """When the job last got each signal from someone else."""
        self._passed_on: set[int] = set()
        """Those that we sent, and whose receipt is still to come."""
        # One that is ignored, as under nohup, stays so for the job.
        wanted = [number for number in RELAYED if signal.getsignal(number) is not signal.SIG_IGN]
        self._before = {number: signal.signal(number, self._catch) for number in wanted}
        for receipt in RECEIPTS.values():
            signal.signal(receipt, self._note_receipt)

    def follow(self, job: subprocess.Popen[bytes]) -> None:
        # After the job has inherited it. Ignored, it would make the kernel discard the exit code.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._job = job
        self._call_witness()
        while self._caught:
            self._pass_on(job, self._caught.pop(0)[0])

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
                cwd="/",
            )

    def _catch(self, number: int, frame: FrameType | None) -> None:
        self._caught.append((number, time.monotonic()))
        if self._job is None or self._relaying:
            return
        self._relaying = True
        while self._caught and self._job.returncode is None:
            number, at = self._caught.pop(0)
            witnessed = self._witnessed(number)
            _await_delivery(self._job.pid, number)
            received = self._received.pop(number, 0) > at - _SAME_KILL_SECONDS
            if not witnessed and not received:
                self._pass_on(self._job, number)
        self._relaying = False

    def _pass_on(self, job: subprocess.Popen[bytes], number: int) -> None:
        self._passed_on.add(number)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(job.pid, number)

    def _note_receipt(self, receipt: int, frame: FrameType | None) -> None:
        number = next(number for number in RECEIPTS if RECEIPTS[number] == receipt)
        if number in self._passed_on:
            self._passed_on.remove(number)
        else:
            self._received[number] = time.monotonic()

    def _witnessed(self, number: int) -> bool:
        if self._witness is None:
            time.sleep(_WITNESS_PATIENCE)
            return False
        try:
            code = self._witness.wait(_WITNESS_PATIENCE)
        except subprocess.TimeoutExpired:
            # On a busy machine, a process that got a fatal signal can take long to get a core and die.
            if not _pending_signals(self._witness.pid):
                return False
            code = self._witness.wait()
        self._witness.communicate()
        self._call_witness()
        return code == -number


def _await_delivery(pid: int, number: int) -> None:
    """A job that has yet to get a core has sent no receipt."""
    deadline = time.monotonic() + _BUSY_PATIENCE
    while procfs.has_signal(_pending_signals(pid), number) and time.monotonic() < deadline:
        time.sleep(0.05)


def _pending_signals(pid: int) -> int:
    status = procfs.status(pid)
    return status.pending if status else 0


def drop_arguments() -> None:
    """Take the job's command out of our own command line, so that `pkill -f train.py` finds only the job."""
    if (stat := procfs.stat(None)) and (length := len(stat.arguments)):
        with contextlib.suppress(OSError), open(procfs.path(None, "mem"), "r+b", buffering=0) as memory:
            memory.seek(stat.arguments.start)
            memory.write(b"loaderscope\0run"[: length - 1].ljust(length, b"\0"))


def exit_like(code: int) -> int:
    """Die of the job's signal too, so that a shell or scheduler sees what it would have seen."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return 128 - code if code < 0 else code
