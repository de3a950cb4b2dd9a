"""Letting the job have the CPU first."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

# The kernel takes one unprivileged change of an autogroup in each tenth of a second, from the whole machine.
_ATTEMPTS, _PAUSE = 10, 0.11


def lower(pid: int, niceness: int) -> None:
    """For a process of ours and its later children. Where that is not allowed, nothing changes."""
    with contextlib.suppress(OSError):
        niceness = max(niceness, os.getpriority(os.PRIO_PROCESS, pid))
        os.setpriority(os.PRIO_PROCESS, pid, niceness)
        if os.getsid(pid) == pid:  # any other session may be the job's
            _lower_session(Path(f"/proc/{pid}/autogroup"), niceness)


def _lower_session(autogroup: Path, niceness: int) -> None:
    """With autogroups, sessions share the CPU evenly, whatever the niceness of the processes in them."""
    for _ in range(_ATTEMPTS):
        try:
            if not autogroup.read_text().endswith(f" nice {niceness}\n"):
                autogroup.write_text(str(niceness))
            return
        except BlockingIOError:
            time.sleep(_PAUSE)
