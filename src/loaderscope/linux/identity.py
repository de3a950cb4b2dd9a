"""Telling whether a recorded process still lives. A process is its pid and its start time, on one machine."""

from __future__ import annotations

import functools
import os

from loaderscope.linux import procfs


@functools.cache
def this_machine() -> str:
    """The same for all processes that see the same pids."""
    boot = procfs.kernel_setting("kernel.random.boot_id")
    namespace = procfs.link(None, "ns/pid")
    if not boot or namespace is None:
        return os.uname().nodename
    return f"{boot}/{namespace.strip('pid:[]')}"


def start_of(pid: int) -> float | None:
    """A number that tells this process from a later one with its pid. None once it has ended."""
    stat = procfs.stat(pid)
    return None if stat is None or stat.has_ended else stat.start
