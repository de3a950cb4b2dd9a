"""Read-only shared memory that forked workers inherit and spawned workers receive as a descriptor."""

from __future__ import annotations

import mmap
import os
import weakref
from multiprocessing import context, reduction
from typing import Any

from loaderscope.linux import memory_file
from loaderscope.model.errors import LoaderscopeError

_ALIGNMENT = 64


def is_spawning() -> bool:
    """True while this thread pickles the arguments of a process that it is starting."""
    return context.get_spawning_popen() is not None


class Segment:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    def map(self) -> mmap.mmap:
        # Populated, or a page that only one worker has touched would be counted as private to it.
        return mmap.mmap(self.descriptor, 0, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE, prot=mmap.PROT_READ)

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (reduction.DupFd(self.descriptor),)


def _receive(duplicate: Any) -> Segment:
    return Segment(duplicate.detach())


class SegmentWriter:
    """Many containers can share one segment, and so one descriptor."""

    def __init__(self, name: str) -> None:
        self._segment = Segment(memory_file.create(f"loaderscope-{name}", sealable=True))
        self.size = 0

    def align(self) -> int:
        self.write(bytes(-self.size % _ALIGNMENT))
        return self.size

    def write(self, data: Any) -> None:
        rest = memoryview(data)
        rest = rest.cast("B") if rest.nbytes else memoryview(b"")
        try:
            while rest:
                written = os.write(self._segment.descriptor, rest)
                self.size += written
                rest = rest[written:]
        except OSError as error:
            raise LoaderscopeError(f"Shared memory ran out ({error.strerror}). Free some memory first.") from error

    def seal(self) -> Segment:
        self.write(b"\0")  # an empty file cannot be mapped
        memory_file.seal(self._segment.descriptor)
        return self._segment
