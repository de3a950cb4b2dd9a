"""Keeping our own allocations from setting off a garbage collection in the job.

A full one stops the job while it walks the whole heap, and in a fork it copies every page that holds a container.
"""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator

_threshold = 0
"""The job's own, while we have set it aside."""


@contextlib.contextmanager
def not_collected() -> Iterator[None]:
    """By the threshold, since after `gc.disable()` we could not tell whether the job had called it too."""
    global _threshold
    if not (threshold := gc.get_threshold()[0]):
        yield
        return
    _threshold = threshold
    try:
        gc.set_threshold(0)
        yield
    finally:
        try:
            _restore(threshold)
        finally:
            _restore(threshold)  # a signal handler may have cut the first short


def _restore(threshold: int) -> None:
    global _threshold
    if threshold and not gc.get_threshold()[0]:  # unless the job has set its own meanwhile
        gc.set_threshold(threshold)
    _threshold = 0


os.register_at_fork(after_in_child=lambda: _restore(_threshold))
