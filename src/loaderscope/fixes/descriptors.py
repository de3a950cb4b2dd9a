"""The files that this process has open for reading, and giving a forked child its own position in each."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from loaderscope.linux.open_files import link_to, paths

_NOT_DATA = ("/proc/", "/sys/", "/memfd:loaderscope")
_KEPT_FLAGS = os.O_NONBLOCK | os.O_DIRECT


class Position(NamedTuple):
    inode: int
    """Another thread may close the descriptor, and its number be used again, before the fork."""
    offset: int


def open_paths() -> set[str]:
    return set(paths().values())


def open_files(writable: Collection[str] = ()) -> Iterator[tuple[int, str]]:
    """Each descriptor of a regular file that is open for reading only, or whose path is among `writable`."""
    for descriptor, path in paths().items():
        with contextlib.suppress(OSError):
            is_data = descriptor > 2 and stat.S_ISREG(os.fstat(descriptor).st_mode) and not path.startswith(_NOT_DATA)
            if is_data and (is_read_only(descriptor) or path in writable):
                yield descriptor, path


def is_read_only(descriptor: int) -> bool:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def position_of(descriptor: int) -> Position:
    return Position(inode=os.fstat(descriptor).st_ino, offset=os.lseek(descriptor, 0, os.SEEK_CUR))


def reopen(descriptor: int, path: str, offset: int, access: int) -> None:
    """Open `path` under the descriptor's number, with a position that no other process shares."""
    fresh = os.open(path, access | (fcntl.fcntl(descriptor, fcntl.F_GETFL) & _KEPT_FLAGS))
    try:
        os.lseek(fresh, offset, os.SEEK_SET)
        os.dup2(fresh, descriptor, os.get_inheritable(descriptor))
    finally:
        os.close(fresh)


def positions(writable: Collection[str] = ()) -> dict[int, Position]:
    """Take these before the fork. Afterwards the parent may read on, and the child's buffers would not match."""
    found = {}
    for descriptor, _ in open_files(writable):
        with contextlib.suppress(OSError):
            found[descriptor] = position_of(descriptor)
    return found


def unshare(positions: Mapping[int, Position]) -> list[str]:
    """Open each file again under the same number. Returns the paths that could not be opened."""
    failed = []
    for descriptor, position in positions.items():
        link = link_to(descriptor)
        try:
            if os.fstat(descriptor).st_ino != position.inode:
                continue
            access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        except OSError:
            continue
        try:
            reopen(descriptor, link, position.offset, access)
        except OSError as error:
            failed.append(f"{os.readlink(link)} ({error.strerror})")
    return failed
