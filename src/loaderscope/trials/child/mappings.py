"""Cutting a fork off from writable shared memory, through which it could change its parent's tensors and files."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import mmap
import os

from loaderscope.linux import memory_file, memory_maps, open_files, shared_memory
from loaderscope.linux.memory_maps import Span
from loaderscope.model.words import MIB

_MOST_COPIED = 256 * MIB
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def shared_spans() -> list[Span]:
    """Each writable shared mapping of a file or of shared memory. Those of devices are left to their drivers."""
    return [span for span in memory_maps.spans() if span.rights[1::2] == "ws" and not _is_of_device(span.path)]


def _is_of_device(path: str) -> bool:
    is_file = path.startswith("/") and not path.startswith(("/dev/", "/sys/"))
    return not is_file and not shared_memory.is_shared_memory(path)


def make_private() -> set[int]:
    """Returns the descriptors that now refer to copies.

    Shared memory is copied, so that this process and its workers still share it. Files, and what is too large to
    copy, are mapped again copy-on-write. Where neither is possible, a write crashes the trial instead.
    """
    segments: dict[tuple[int, str], list[Span]] = collections.defaultdict(list)
    for span in shared_spans():
        segments[span.inode, span.path].append(span)
    descriptors: dict[tuple[int, str], list[int]] = collections.defaultdict(list)
    for descriptor, path in open_files.paths(os.getpid()).items():
        with contextlib.suppress(OSError):
            descriptors[os.fstat(descriptor).st_ino, path].append(descriptor)
    copies = set()
    budget = _MOST_COPIED
    for key, spans in sorted(segments.items(), key=lambda item: sum(span.length for span in item[1])):
        length = sum(span.length for span in spans)
        held = descriptors[key]
        if shared_memory.is_shared_memory(key[1]) and length <= budget:
            budget -= length
            _copy(spans, held)
            copies.update(held)
        else:
            _map_privately(spans, open_files.link_to(held[0]) if held else key[1])
    return copies


def _copy(spans: list[Span], descriptors: list[int]) -> None:
    """Spawned workers get a segment by its descriptor, so those are replaced too."""
    copy = memory_file.create("loaderscope-copy")
    os.ftruncate(copy, max(span.offset + span.length for span in spans))
    for span in spans:
        os.pwrite(copy, (ctypes.c_char * span.length).from_address(span.start), span.offset)
    for span in spans:
        _map(span, mmap.MAP_SHARED, copy)
    for descriptor in descriptors:
        os.dup2(copy, descriptor, inheritable=False)
    os.close(copy)


def _map_privately(spans: list[Span], source: str) -> None:
    try:
        with open(source, "rb") as file:
            if os.fstat(file.fileno()).st_ino != spans[0].inode:
                raise FileNotFoundError(source)
            for span in spans:
                _map(span, mmap.MAP_PRIVATE | _MAP_NORESERVE, file.fileno())
    except OSError:
        for span in spans:
            _libc.mprotect(span.start, span.length, mmap.PROT_READ)


def _map(span: Span, flags: int, descriptor: int) -> None:
    if _libc.mmap(span.start, span.length, _READ_WRITE, flags | _MAP_FIXED, descriptor, span.offset) != span.start:
        raise OSError(ctypes.get_errno(), f"could not detach from {span.path}")
