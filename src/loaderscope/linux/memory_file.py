"""Files that live in memory and have no name."""

from __future__ import annotations

import ctypes
import fcntl
import os

_CLOSE_ON_EXEC = 1
_ALLOW_SEALING = 2
_ADD_SEALS = 1033
_SEAL_GROW = 0b0100
_SEAL_SHRINK_GROW_WRITE = 0b1110


def create(name: str, *, sealable: bool = False) -> int:
    """Returns its descriptor. Through libc, because conda's Python and some of uv's lack `os.memfd_create`."""
    flags = _CLOSE_ON_EXEC | (_ALLOW_SEALING if sealable else 0)
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(os.fsencode(name), flags)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def seal(descriptor: int) -> None:
    """Make a sealable one read-only for good."""
    fcntl.fcntl(descriptor, _ADD_SEALS, _SEAL_SHRINK_GROW_WRITE)


def stop_growth(descriptor: int) -> None:
    """Keep a sealable one from growing. Unlike `seal`, this works while it is mapped for writing."""
    fcntl.fcntl(descriptor, _ADD_SEALS, _SEAL_GROW)
