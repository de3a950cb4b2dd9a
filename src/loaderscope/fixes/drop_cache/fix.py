"""Applying drop-cache."""

from __future__ import annotations

import collections
import contextlib
import mmap
import os
import stat
import sys
import weakref
from typing import Any

from loaderscope.adapters import numpy_arrays
from loaderscope.census import inspection
from loaderscope.census.walker import walk
from loaderscope.fixes import descriptors, in_workers
from loaderscope.fixes.base import Change, Fix

_CODE = (".py", ".pyc", ".so")
_MOST_REMEMBERED = 50_000


class DropCache(Fix):
    def examine(self) -> None:
        in_workers.require_carrier(self.target)

    def apply(self) -> Change:
        tasks = in_workers.attach(self.target, self.name, _in_worker)
        tasks.repeat_here(self.name, _Dropper(self.target.roots).drop)
        change = Change(
            [
                "Files that the job has open for reading, and those that workers open, leave the page cache up to five "
                "times a second. Every epoch then reads from the disk, and so do other jobs that use these files."
            ]
        )
        if self.target.loader is not None and self.target.loader.num_workers == 0:
            change.left.append("With no workers, a file that is opened and closed for each sample stays cached.")
        return change


def _in_worker(inherited: dict[str, object] | None) -> None:
    dropper = _Dropper(inherited or {})
    # An audit hook can never be removed, so only workers get one.
    sys.addaudithook(dropper.audit)
    in_workers.repeat("drop-cache", dropper.drop)


class _Dropper:
    def __init__(self, roots: dict[str, object]) -> None:
        self._opened: collections.deque[Any] = collections.deque(maxlen=_MOST_REMEMBERED)
        memmaps = [place.value for place in walk(roots) if inspection.is_a(place.value, "numpy", "memmap")]
        mappings = [numpy_arrays.mapping_of(memmap) for memmap in memmaps if memmap.mode == "r"]
        self._maps = weakref.WeakSet(mapping for mapping in mappings if mapping)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[1] is not None and isinstance(arguments[0], str | bytes | os.PathLike):
            # `os.open`, which `drop` itself uses, gives no mode.
            self._opened.append(arguments[0])

    def drop(self) -> None:
        # The kernel keeps a page for as long as someone maps it.
        for mapped in list(self._maps):
            with contextlib.suppress(ValueError):  # closed
                mapped.madvise(mmap.MADV_DONTNEED)
        for descriptor, path in descriptors.open_files():
            if _is_data(path):
                with contextlib.suppress(OSError):
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        opened = {os.fsdecode(self._opened.popleft()) for _ in range(len(self._opened))}
        in_use = descriptors.open_paths() if opened else set()
        for path in filter(_is_data, opened):
            with contextlib.suppress(OSError, ValueError):
                # Closing any descriptor of a file drops this process's locks on it, so one in use has to wait.
                if os.path.realpath(path) in in_use:
                    self._opened.append(path)
                elif stat.S_ISREG(os.stat(path).st_mode):
                    _drop_closed_file(path)


def _is_data(path: str) -> bool:
    return not path.endswith(_CODE) and inspection.is_user_file(path)


def _drop_closed_file(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)
