"""NumPy arrays that spawned workers map, where they would otherwise get a copy.

Each array is mapped privately and by itself. So, as with a copy, a write is seen only through that array, by the
process that made it and by workers that it starts afterwards.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import pickle
import weakref
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy

from loaderscope.adapters import pytorch
from loaderscope.census.walker import walk
from loaderscope.fixes.loaders import starting_iterator
from loaderscope.linux import memory_maps
from loaderscope.model import words
from loaderscope.model.errors import LoaderscopeError
from loaderscope.packed.segment import Segment, SegmentWriter, is_spawning

SMALLEST = 256 * words.KIB
_POPULATE_READ = 22  # MADV_POPULATE_READ. MAP_POPULATE would copy every page of a private, writable mapping.
_SLAB_BYTES = 2**24

_copied_at_start: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_copies: weakref.WeakKeyDictionary[Any, dict[int, Any]] = weakref.WeakKeyDictionary()
"""For each DataLoader iterator, the shared copy of each of those arrays."""


class _Form(NamedTuple):
    kind: Any
    shape: tuple[int, ...]
    dtype: Any
    strides: tuple[int, ...]


class _File(NamedTuple):
    path: str
    inode: int


class _Mapping(mmap.mmap):
    segment: Segment


def _map(segment: Segment) -> _Mapping:
    mapping = _Mapping(segment.descriptor, 0, access=mmap.ACCESS_COPY)
    mapping.segment = segment
    return mapping


def _written(mapping: _Mapping, array: Any) -> dict[int, bytes]:
    """The pages under the array that this process has changed: those that no longer come from the file."""
    size = mmap.PAGESIZE
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    offset = _address(array) - _address(mapping)
    first = (offset + sum(reach for reach in reaches if reach < 0)) // size
    last = (offset + sum(reach for reach in reaches if reach > 0) + array.itemsize - 1) // size
    pages: Sequence[int] = range(first, last + 1)
    entries = numpy.asarray(memory_maps.page_entries(None, [_address(mapping) + first * size], len(pages)))
    if len(entries):
        held = entries & numpy.uint64(memory_maps.PRESENT | memory_maps.SWAPPED) != 0
        shared = entries & numpy.uint64(memory_maps.FROM_FILE) != 0
        pages = [first + int(page) for page in numpy.flatnonzero(held & ~shared)]
    return {page * size: mapping[page * size : (page + 1) * size] for page in pages}


def _address(buffer: Any) -> int:
    array = buffer if isinstance(buffer, numpy.ndarray) else numpy.frombuffer(buffer, numpy.uint8)
    return int(array.__array_interface__["data"][0])


def share(arrays: Sequence[Any]) -> list[Any]:
    """Equal arrays, all in one new segment."""
    writer = SegmentWriter("arrays")
    layouts = []
    for array in arrays:
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        layouts.append((writer.align(), order))
        rows = numpy.atleast_1d(array.T if order == "F" else array)
        step = max(1, _SLAB_BYTES * len(rows) // rows.nbytes)
        for start in range(0, len(rows), step):
            writer.write(numpy.ascontiguousarray(rows[start : start + step]).reshape(-1).view(numpy.uint8))
    mapping = _map(writer.seal())
    with contextlib.suppress(OSError):  # before Linux 5.14
        mapping.madvise(_POPULATE_READ)
    shared = []
    for array, (offset, order) in zip(arrays, layouts, strict=True):
        shared.append(numpy.ndarray(array.shape, array.dtype, mapping, offset, order=order))  # type: ignore[arg-type]
        shared[-1].flags.writeable = array.flags.writeable
    return shared


def copy_at_start(array: Any) -> None:
    """For an array that has to stay where it is: each set of workers shares one copy, made as they start."""
    _copied_at_start[id(array)] = array


def is_shared(array: Any) -> bool:
    return isinstance(_last_bases(array)[1], _Mapping) or id(array) in _copied_at_start


def mapped_file(array: Any) -> _File | None:
    """The file behind a read-only memmap, if it still has a name. The kernel knows; `filename` may be out of date."""
    memmap, mapping = _last_bases(array)
    if not isinstance(memmap, numpy.memmap) or not isinstance(mapping, mmap.mmap) or memmap.mode != "r":
        return None
    address = _address(mapping)
    for span in memory_maps.spans():
        with contextlib.suppress(OSError):
            if 0 <= address - span.start < span.length and os.stat(span.path).st_ino == span.inode:
                return _File(span.path, span.inode)
    return None


def _last_bases(array: Any) -> tuple[Any, Any]:
    """The last array in the chain of bases, and the buffer under it, if it has one."""
    while isinstance(array.base, numpy.ndarray):
        array = array.base
    return array, array.base


def _copy_for_workers(array: Any) -> Any:
    iterator = starting_iterator()
    if iterator is None:
        return array
    if iterator not in _copies:
        found = walk(pytorch.sent_to_workers(iterator))
        arrays = [place.value for place in found if id(place.value) in _copied_at_start and not place.alias]
        _copies[iterator] = dict(zip(map(id, arrays), share(arrays), strict=True))
    return _copies[iterator].get(id(array), array)


def _reduce(array: Any) -> Any:
    # Batches that come back from workers pass through here too.
    if is_spawning() and array.nbytes >= SMALLEST:
        source = _copy_for_workers(array) if id(array) in _copied_at_start else array
        form = _Form(type(array), source.shape, source.dtype, source.strides)
        owner, mapping = _last_bases(source)
        if isinstance(mapping, _Mapping):
            offset = _address(source) - _address(mapping)
            return _view_of_segment, (mapping.segment, _written(mapping, source), offset, form)
        if file := mapped_file(array):
            return _view_of_file, (file, owner.offset + _address(array) - _address(owner), form)
    return array.__reduce_ex__(min(4, pickle.DEFAULT_PROTOCOL))


def _view(buffer: Any, offset: int, form: _Form) -> Any:
    register()
    return numpy.ndarray(form.shape, form.dtype, buffer, offset, form.strides).view(form.kind)


def _view_of_segment(segment: Segment, written: dict[int, bytes], offset: int, form: _Form) -> Any:
    mapping = _map(segment)
    for start, page in written.items():
        mapping[start : start + len(page)] = page
    return _view(mapping, offset, form)


def _view_of_file(file: _File, offset: int, form: _Form) -> Any:
    with open(file.path, "rb") as opened:
        if os.fstat(opened.fileno()).st_ino != file.inode:
            raise LoaderscopeError(f"{file.path} was replaced while a worker started. Start the epoch again.")
        try:
            whole = numpy.memmap(opened, numpy.uint8, "c")  # writable, as a pickled copy is
        except OSError:  # the kernel will not promise that much memory
            whole = numpy.memmap(opened, numpy.uint8, "r")
    return _view(whole, offset, form)


def register() -> None:
    for kind in (numpy.ndarray, numpy.memmap):
        ForkingPickler.register(kind, _reduce)
