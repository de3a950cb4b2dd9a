"""Closer looks at a process from outside, which run nothing inside it."""

from __future__ import annotations

import collections
import ctypes
import mmap
import os
import re
import stat
from collections.abc import Sequence

from loaderscope.linux import memory_maps, open_files, procfs, shared_memory
from loaderscope.model.actions import Holder
from loaderscope.model.probes import DataFile, OpenFiles

_NOT_DATA = re.compile(r"\.so(\.|$)|\.pyc$|^/(proc|sys|dev)/|^[^/]")
_MOST_FILES = 16
_CACHE_WINDOWS = 64
_WINDOW_PAGES = 256


def copied_shares(pid: int, holders: Sequence[Holder]) -> dict[str, float]:
    """For each container, the share of its sampled pages that this process alone maps."""
    shares = {}
    for holder in holders:
        entries = memory_maps.page_entries(pid, holder.addresses)
        if any(entry & memory_maps.PRESENT for entry in entries):
            shares[holder.path] = sum(bool(entry & memory_maps.EXCLUSIVE) for entry in entries) / len(entries)
    return shares


def files_of(pid: int) -> OpenFiles:
    """The largest data files that a process has open or mapped, and what its descriptors are."""
    paths = open_files.paths(pid)
    kinds = collections.Counter(_kind(path) for path in paths.values())
    found: dict[str, DataFile] = {}
    for descriptor, path in list(paths.items())[:2048]:
        if _is_data(path) and path not in found:
            status = open_files.status(pid, descriptor)
            place = open_files.position(pid, descriptor)
            if status and place and stat.S_ISREG(status.st_mode) and place.flags & os.O_ACCMODE != os.O_WRONLY:
                found[path] = DataFile(path=path, size=status.st_size, mapped=0, open=True, cached=None)
    for mapping in memory_maps.mappings(pid):
        if _is_data(mapping.path):
            file = found.get(mapping.path) or DataFile(path=mapping.path, size=0, mapped=0, open=False, cached=None)
            found[mapping.path] = file._replace(mapped=file.mapped + mapping.rss - mapping.anonymous)
    largest = sorted(found.values(), key=lambda file: -max(file.size, file.mapped))[:_MOST_FILES]
    large = [file for file in largest if max(file.size, file.mapped) >= 2**20 or file.open]
    return OpenFiles([file._replace(cached=cached_bytes(file.path)) for file in large], kinds.most_common(3))


def _is_data(path: str) -> bool:
    return not _NOT_DATA.search(path) and not shared_memory.is_shared_memory(path) and "/lib/locale/" not in path


def _kind(path: str) -> str:
    if shared_memory.is_shared_memory(path):
        return "shared memory"
    return f"files in {os.path.dirname(path)}" if path.startswith("/") else path.partition(":")[0] + "s"


def cached_bytes(path: str) -> int | None:
    """How much of a file is in the page cache, from `mincore` over evenly spread windows. It reads no data."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
            # The kernel calls every page cached when asked about a file that the caller could not write.
            if os.fstat(file.fileno()).st_uid != os.geteuid() and not os.access(path, os.W_OK):
                return None
            address = ctypes.addressof(ctypes.c_char.from_buffer(mapped))
            pages = -(-len(mapped) // procfs.PAGE)
            states = b""
            for first in range(0, pages, max(_WINDOW_PAGES, pages // _CACHE_WINDOWS)):
                window = ctypes.create_string_buffer(min(_WINDOW_PAGES, pages - first))
                start = ctypes.c_void_p(address + first * procfs.PAGE)
                length = ctypes.c_size_t(len(window) * procfs.PAGE)
                if ctypes.CDLL(None).mincore(start, length, window):
                    return None
                states += window.raw
            return round(len(mapped) * sum(state & 1 for state in states) / len(states))
    except (OSError, ValueError):
        return None
