"""Refusing writes outside a few folders with Landlock, which needs no privilege and binds native code too."""

from __future__ import annotations

import ctypes
import os
import stat
import struct
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _SET_NO_NEW_PRIVILEGES = 1, 1, 38
_WRITE_FILE, _MOVE, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = 0b1_1111_1111 << 4

_libc = ctypes.CDLL(None, use_errno=True)


def version() -> int:
    """0 where the kernel has no Landlock, or a container forbids it."""
    return max(0, int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)))


def restrict(writable: Iterable[str]) -> bool:
    """Bind this thread and all that it starts from now on. False where that is not possible."""
    supported = version()
    if not supported:
        return False
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _MOVE * (supported >= 2) | _TRUNCATE * (supported >= 3)
    ruleset = _libc.syscall(_CREATE_RULESET, struct.pack("Q", rights), ctypes.c_size_t(8), 0)
    if ruleset < 0:
        return False
    try:
        for path in filter(os.path.exists, writable):
            place = os.open(path, os.O_PATH)
            allowed = rights if stat.S_ISDIR(os.fstat(place).st_mode) else rights & (_WRITE_FILE | _TRUNCATE)
            _libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, place), 0)
            os.close(place)
        _libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        return bool(_libc.syscall(_RESTRICT_SELF, ruleset, 0) == 0)
    finally:
        os.close(ruleset)
