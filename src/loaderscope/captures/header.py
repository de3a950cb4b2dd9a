"""The header of memray's file holds the job's arguments, joined by spaces and ended by a zero byte."""

from __future__ import annotations

from collections.abc import Collection

from loaderscope.store import secrets

USUAL_START = 49
"""Where they begin in memray's format 13."""


def without_secrets(head: bytes, start: int, harmless: Collection[str]) -> bytes:
    """Only the words that the run's stored command has too are kept, since one argument may have been split in many."""
    plain, zero, rest = head[start:].partition(b"\0")
    words = plain.decode(errors="replace").split(" ")
    kept = [word if word in harmless else secrets.MASK for word in words]
    masked = " ".join(kept).encode()
    return head[:start] + masked[: len(plain)].ljust(len(plain)) + zero + rest  # it must take the same space
