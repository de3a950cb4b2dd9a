"""A process's descriptors. A pid of None is this process."""

from __future__ import annotations

import math
import os
from typing import NamedTuple

from loaderscope.linux import procfs
from loaderscope.linux.interruptions import suppress
from loaderscope.linux.unpatched import posix


class Position(NamedTuple):
    offset: int
    flags: int


def link_to(descriptor: int, pid: int | None = None) -> str:
    """A path that opens it anew, even if its file was deleted, renamed or never had a name."""
    return procfs.path(pid, "fd", descriptor)


def paths(pid: int | None = None) -> dict[int, str]:
    """Where each descriptor points, pipes and sockets included."""
    listed = procfs.listing(procfs.path(pid, "fd"))
    return {int(number): target for number in listed if (target := procfs.link(pid, "fd", number)) is not None}


def count(pid: int) -> float:
    folder = procfs.path(pid, "fd")
    with suppress(OSError):
        return posix.stat(folder).st_size or len(posix.listdir(folder))  # the size: since Linux 6.2
    return math.nan


def limit(pid: int) -> float:
    soft = procfs.read(procfs.path(pid, "limits")).partition(b"Max open files")[2].split()[:1]
    return float(soft[0]) if soft and soft[0].isdigit() else math.nan


def status(pid: int, descriptor: int) -> os.stat_result | None:
    with suppress(OSError):
        return os.stat(link_to(descriptor, pid))
    return None


def position(pid: int, descriptor: int) -> Position | None:
    fields = procfs.read(procfs.path(pid, "fdinfo", descriptor)).split()
    return Position(offset=int(fields[1]), flags=int(fields[3], 8)) if len(fields) > 3 else None
