"""The descriptors that a fork shares with its parent. Files and folders are opened anew, and the rest is cut off."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
from collections.abc import Collection, Mapping

from loaderscope.fixes import descriptors
from loaderscope.fixes.descriptors import Position
from loaderscope.linux import open_files
from loaderscope.model.errors import LoaderscopeError

_HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")


def positions() -> dict[int, Position]:
    """Take these before the fork. Afterwards the parent may read on, and the child's buffers would not match."""
    found = {}
    for descriptor, path in open_files.paths().items():
        with contextlib.suppress(OSError):  # closed since the listing
            status = os.fstat(descriptor)
            is_readable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
            is_stored = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR)
            is_of_process = path.startswith("/proc/")
            if is_readable and is_stored and descriptor > 2 and not is_of_process:
                found[descriptor] = descriptors.position_of(descriptor)
    return found


def reopen(before: Mapping[int, Position], keep: Collection[int]) -> set[int]:
    """Each for reading only, under its number and at its position. Returns those that it opened."""
    opened = set()
    for descriptor, position in positions().items():
        earlier = before.get(descriptor, position)
        if descriptor not in keep:
            _reopen(descriptor, earlier.offset if earlier.inode == position.inode else position.offset)
            opened.add(descriptor)
    return opened


def _reopen(descriptor: int, offset: int) -> None:
    link = open_files.link_to(descriptor)
    path = os.readlink(link)
    # Through its path, a folder is in this process's read-only view. Through the link it would be in the job's.
    is_in_view = os.path.isdir(path) and os.path.samefile(path, link)
    try:
        descriptors.reopen(descriptor, path if is_in_view else link, offset, os.O_RDONLY)
    except OSError as error:
        raise LoaderscopeError(f"it would move the job's position in {path} ({error.strerror})") from error


def cut_off(keep: Collection[int]) -> None:
    """Point the others at /dev/null. Their numbers stay taken, since the objects that own them live on."""
    opened = open_files.paths(os.getpid())
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor, path in opened.items():
        if descriptor not in keep and descriptor != null and path not in _HARMLESS_DEVICES:
            with contextlib.suppress(OSError):
                os.dup2(null, descriptor, os.get_inheritable(descriptor))
    if null > 2:
        os.close(null)
