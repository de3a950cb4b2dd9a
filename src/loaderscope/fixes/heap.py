"""Asking glibc to give freed memory back."""

from __future__ import annotations

import ctypes

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)
CAN_TRIM = _TRIM is not None


def trim() -> None:
    if _TRIM is not None:
        _TRIM(ctypes.c_size_t(0))
