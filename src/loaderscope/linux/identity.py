"""Telling whether a recorded process still lives. A process is its pid and its start time, on one machine."""

from __future__ import annotations

import functools
import os


@functools.cache
def this_machine() -> str:
    """The same for all processes that see the same pids."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return f"{file.read().strip()}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return os.uname().nodename


def start_of(pid: int) -> float | None:
    """A number that tells this process from a later one with its pid. None once it has ended."""
    if not os.path.exists("/proc/self/stat"):
        return _start_without_proc(pid)
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        return None if fields[0] in b"ZX" else float(fields[19])
    except (OSError, IndexError):
        return None


def _start_without_proc(pid: int) -> float | None:
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except (psutil.Error, ValueError):
        return None
