"""Letting the job have the CPU and the memory first."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

# The kernel takes one unprivileged change of an autogroup in each tenth of a second, from the whole machine.
_ATTEMPTS = 10
_PAUSE = 0.11


def lower(niceness: int) -> None:
    """For this process and its later children. Where that is not allowed, nothing changes."""
    with contextlib.suppress(OSError):
        niceness = max(niceness, os.getpriority(os.PRIO_PROCESS, 0))
        os.setpriority(os.PRIO_PROCESS, 0, niceness)
        if os.getsid(0) == os.getpid():  # any other session may be the job's
            _lower_session(niceness)


def go_first_when_memory_runs_out() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _lower_session(niceness: int) -> None:
    """With autogroups, sessions share the CPU evenly, whatever the niceness of the processes in them."""
    for _ in range(_ATTEMPTS):
        try:
            Path("/proc/self/autogroup").write_text(str(niceness))
            return
        except BlockingIOError:
            time.sleep(_PAUSE)
