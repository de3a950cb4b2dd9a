"""Refusing writes, and on new kernels outside sockets and signals, with Landlock. It needs no privilege."""

from __future__ import annotations

import ctypes
import os
import stat
import struct
from collections.abc import Iterable

SCOPES_SIGNALS = 6
SCOPES_SOCKETS = 9
"""The versions from which it does that: Linux 6.12 and 7.1."""

_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_SET_NO_NEW_PRIVILEGES = 38

_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = 0b1_1111_1111 << 4
_MOVE = 1 << 13
_TRUNCATE = 1 << 14
_CONNECT = 1 << 16
_RIGHTS_SINCE = {_WRITE_FILE | _REMOVE_AND_MAKE: 1, _MOVE: 2, _TRUNCATE: 3, _CONNECT: SCOPES_SOCKETS}
_ABSTRACT_SOCKETS = 1 << 0
_SIGNALS = 1 << 1

_libc = ctypes.CDLL(None, use_errno=True)


def version() -> int:
    """0 where the kernel has no Landlock, or a container forbids it."""
    return max(0, int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)))


def restrict(writable: Iterable[str], *, sockets: bool) -> int:
    """Bind this thread and all that it starts. `sockets` leaves those outside in reach. Returns the version, or 0."""
    supported = version()
    rights = sum(right for right, since in _RIGHTS_SINCE.items() if supported >= since)
    scopes = _SIGNALS | _ABSTRACT_SOCKETS if supported >= SCOPES_SIGNALS else 0
    if sockets:
        rights &= ~_CONNECT
        scopes &= ~_ABSTRACT_SOCKETS
    attributes = struct.pack("QQQ", rights, 0, scopes)
    ruleset = _libc.syscall(_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)
    if ruleset < 0:
        return 0
    try:
        for path in filter(os.path.exists, writable):
            _allow(ruleset, path, rights)
        _libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        return supported if _libc.syscall(_RESTRICT_SELF, ruleset, 0) == 0 else 0
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    place = os.open(path, os.O_PATH)
    if not stat.S_ISDIR(os.fstat(place).st_mode):
        rights &= _WRITE_FILE | _TRUNCATE | _CONNECT
    _libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
    os.close(place)
