"""Reading one process from /proc. OS errors are translated here: a process is `Gone`, or a value is a gap."""

from __future__ import annotations

import fcntl
import os
import re
import struct
from typing import NamedTuple

from loaderscope.model.records import GAP

PAGE = os.sysconf("SC_PAGE_SIZE")
_TICK = os.sysconf("SC_CLK_TCK")
_COUNTERS = re.compile(rb"^(VmRSS|RssAnon|RssFile|RssShmem):\s+(\d+)", re.MULTILINE)
_KILOBYTES = re.compile(rb"^(\w+):\s+(\d+) kB", re.MULTILINE)
_MAPPING = re.compile(
    rb"^[0-9a-f]+-[0-9a-f]+ ...(.) \S+ (\w+):(\w+) (\d+) *([^\n]*)\n(?:[^\n]*\n)*?Rss: +(\d+) kB\nPss: +(\d+) kB\n"
    rb"(?:[^\n]*\n)*?Private_Dirty: +(\d+) kB\n(?:[^\n]*\n)*?Anonymous: +(\d+)",
    re.MULTILINE,
)
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 1 << 3  # Linux 6.15 and newer


class Gone(Exception):
    """The process has ended. `code` is its exit code, if it could still be read."""

    def __init__(self, code: int | None = None) -> None:
        self.code = code


class Counters(NamedTuple):
    """What costs next to nothing to read."""

    start: float
    parent: int
    cpu_seconds: float
    threads: float
    rss: float
    anonymous: float = GAP
    cache: float = GAP
    mapped_shared: float = GAP
    disk_read: float = GAP
    all_read: float = GAP
    descriptors: float = GAP


class Detail(NamedTuple):
    """What takes a walk of the page tables."""

    anonymous: float
    private: float
    pss: float
    pss_anonymous: float


class Mapping(NamedTuple):
    shared: bool
    inode: tuple[int, int]
    path: str
    rss: int
    pss: int
    private_dirty: int
    anonymous: int


def available() -> bool:
    return os.path.exists("/proc/self/status")


def read(path: str) -> bytes:
    """Empty when it cannot be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        return b"".join(iter(lambda: os.read(descriptor, 65536), b""))
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def stat_fields(path: str) -> list[bytes]:
    """From the state on. The name before it may hold anything, brackets included."""
    return read(path).rpartition(b")")[2].split()


def counters(pid: int) -> Counters:
    fields = stat_fields(f"/proc/{pid}/stat")
    if not fields:
        raise Gone
    if fields[0] in b"ZX":
        raise Gone(_exit_code(int(fields[49])) if len(fields) > 49 else None)
    status = {name: int(value) * 1024.0 for name, value in _COUNTERS.findall(read(f"/proc/{pid}/status"))}
    io = read(f"/proc/{pid}/io").split()
    rss, anonymous, cache, shared = (status.get(name, GAP) for name in (b"VmRSS", b"RssAnon", b"RssFile", b"RssShmem"))
    disk_read, all_read = (float(io[9]), float(io[1])) if len(io) > 9 else (GAP, GAP)
    start = float(fields[19])
    cpu = (int(fields[11]) + int(fields[12])) / _TICK
    threads = int(fields[17])
    parent = int(fields[1])
    descriptors = _descriptor_count(pid)
    return Counters(start, parent, cpu, threads, rss, anonymous, cache, shared, disk_read, all_read, descriptors)


def _descriptor_count(pid: int) -> float:
    try:
        return os.stat(f"/proc/{pid}/fd").st_size or len(os.listdir(f"/proc/{pid}/fd"))  # the size: since Linux 6.2
    except OSError:
        return GAP


def kilobyte_fields(text: bytes) -> dict[bytes, int]:
    return {name: int(value) * 1024 for name, value in _KILOBYTES.findall(text)}


def detail(pid: int) -> Detail | None:
    rollup = kilobyte_fields(read(f"/proc/{pid}/smaps_rollup"))
    if b"Pss_Anon" in rollup:
        anonymous = rollup[b"Anonymous"]
        private = min(rollup[b"Private_Dirty"], rollup[b"Pss_Anon"])
        # Dirty pages of files and shared memory count as Private_Dirty too, while only one process maps them.
        distortion = rollup[b"Private_Dirty"] + rollup[b"Shared_Dirty"] - anonymous
        if distortion > max(2**21, private / 50) and (found := mappings(pid)):
            private = _private(found)
        return Detail(anonymous, private, rollup[b"Pss"], rollup[b"Pss_Anon"])
    found = mappings(pid)  # before Linux 5.3
    if not found:
        return None
    share = sum(each.pss * each.anonymous / each.rss for each in found if each.rss)
    return Detail(sum(each.anonymous for each in found), _private(found), sum(each.pss for each in found), share)


def _private(found: list[Mapping]) -> int:
    return sum(min(each.private_dirty, each.anonymous) for each in found)


def mappings(pid: int) -> list[Mapping]:
    return [
        Mapping(
            flag == b"s",
            (os.makedev(int(major, 16), int(minor, 16)), int(inode)),
            path.decode(errors="replace"),
            *(int(size) * 1024 for size in sizes),
        )
        for flag, major, minor, inode, path, *sizes in _MAPPING.findall(read(f"/proc/{pid}/smaps"))
    ]


def listing(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def open_paths(pid: int) -> dict[int, str]:
    """Where each descriptor points, pipes and sockets included."""
    paths = {}
    for name in listing(f"/proc/{pid}/fd"):
        try:
            paths[int(name)] = os.readlink(f"/proc/{pid}/fd/{name}".encode()).decode(errors="replace")
        except OSError:
            continue
    return paths


def descriptor_status(pid: int, descriptor: int) -> os.stat_result | None:
    try:
        return os.stat(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return None


def position(pid: int, descriptor: int) -> tuple[int, int] | None:
    """A descriptor's offset and its open flags."""
    fields = read(f"/proc/{pid}/fdinfo/{descriptor}").split()
    return (int(fields[1]), int(fields[3], 8)) if len(fields) > 3 else None


def children(pid: int) -> list[int]:
    if not os.path.exists(f"/proc/{os.getpid()}/task/{os.getpid()}/children"):
        from loaderscope.linux import portable

        return portable.children(pid)
    tasks = listing(f"/proc/{pid}/task")
    return [int(child) for task in tasks for child in read(f"/proc/{pid}/task/{task}/children").split()]


def environment(pid: int) -> dict[str, str]:
    """As the process was started."""
    entries = read(f"/proc/{pid}/environ").decode(errors="replace").split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def descriptor_limit(pid: int) -> float:
    match = re.search(rb"Max open files\s+(\d+)", read(f"/proc/{pid}/limits"))
    return float(match[1]) if match else GAP


def open_pidfd(pid: int) -> int | None:
    try:
        return os.pidfd_open(pid)
    except (OSError, AttributeError):
        return None


def reaped_exit_code(pidfd: int) -> int | None:
    """A new kernel keeps the exit code for whoever holds a pidfd, even once the parent has collected it."""
    try:
        info = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, struct.pack("Q56x", _PIDFD_INFO_EXIT))
    except OSError:
        return None
    mask, status = struct.unpack("Q52xi", info)
    return _exit_code(status) if mask & _PIDFD_INFO_EXIT else None


def _exit_code(status: int) -> int | None:
    return os.waitstatus_to_exitcode(status) if os.WIFEXITED(status) or os.WIFSIGNALED(status) else None
