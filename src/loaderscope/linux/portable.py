"""What psutil can tell where there is no /proc. The kinds of memory are then gaps."""

from __future__ import annotations

import psutil

from loaderscope.linux.procfs import Counters, Gone
from loaderscope.model.records import GAP


def counters(pid: int) -> Counters:
    try:
        names = ["create_time", "ppid", "cpu_times", "num_threads", "memory_info", "num_fds", "status"]
        found = psutil.Process(pid).as_dict(names)
    except psutil.NoSuchProcess:
        raise Gone from None
    if found["status"] == psutil.STATUS_ZOMBIE:
        raise Gone
    times = found["cpu_times"]
    memory = found["memory_info"]
    cpu = times.user + times.system if times else GAP
    rss = memory.rss if memory else GAP
    threads = found["num_threads"] or GAP
    descriptors = found["num_fds"] or GAP
    return Counters(found["create_time"], found["ppid"], cpu, threads, rss, descriptors=descriptors)


def children(pid: int) -> list[int]:
    try:
        return [child.pid for child in psutil.Process(pid).children()]
    except psutil.Error:
        return []


def machine_memory() -> tuple[float, float]:
    """The machine's memory, and how much of it is in use."""
    memory = psutil.virtual_memory()
    return memory.total, memory.total - memory.available
