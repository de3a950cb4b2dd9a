"""NumPy arrays that spawned workers map, where they would otherwise get a copy.

Every process maps the data privately. So, as with a copy, a write is seen only by the process that made it and by
workers that it starts afterwards.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import pickle
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy

from loaderscope.fixes.segment import Segment, SegmentWriter, is_spawning

_POPULATE_READ = 22  # MADV_POPULATE_READ. MAP_POPULATE would copy every page of a private, writable mapping.
_PRESENT_OR_SWAPPED, _FROM_FILE = 0b11 << 62, 1 << 61
_SLAB_BYTES = 2**24


class _Mapping(mmap.mmap):
    segment: Segment

    def __reduce__(self) -> tuple[Any, ...]:
        size = mmap.PAGESIZE
        return _map, (self.segment, {page * size: self[page * size : (page + 1) * size] for page in _written(self)})


def _map(segment: Segment, written: dict[int, bytes]) -> _Mapping:
    mapping = _Mapping(segment.descriptor, 0, access=mmap.ACCESS_COPY)
    mapping.segment = segment
    for start, page in written.items():
        mapping[start : start + len(page)] = page
    register()
    return mapping


def _written(mapping: mmap.mmap) -> Sequence[int]:
    """The pages that this process has changed: those that no longer come from the file."""
    pages = -(-len(mapping) // mmap.PAGESIZE)
    with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb") as pagemap:
        pagemap.seek(_address(mapping) // mmap.PAGESIZE * 8)
        entries = numpy.frombuffer(pagemap.read(pages * 8), numpy.uint64)
        if len(entries) == pages:
            held, shared = (entries & numpy.uint64(bits) != 0 for bits in (_PRESENT_OR_SWAPPED, _FROM_FILE))
            return [int(page) for page in numpy.flatnonzero(held & ~shared)]
    return range(pages)


def _address(buffer: Any) -> int:
    array = buffer if isinstance(buffer, numpy.ndarray) else numpy.frombuffer(buffer, numpy.uint8)
    return int(array.__array_interface__["data"][0])


def share(arrays: Sequence[Any]) -> list[Any]:
    """Equal arrays, all in one new segment."""
    writer, layouts = SegmentWriter("arrays"), []
    for array in arrays:
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        layouts.append((writer.align(), order))
        rows = array.T if order == "F" else array
        step = max(1, _SLAB_BYTES * len(rows) // rows.nbytes)
        for start in range(0, len(rows), step):
            writer.write(numpy.ascontiguousarray(rows[start : start + step]).reshape(-1).view(numpy.uint8))
    mapping = _map(writer.seal(), {})
    with contextlib.suppress(OSError):  # before Linux 5.14
        mapping.madvise(_POPULATE_READ)
    shared = []
    for array, (offset, order) in zip(arrays, layouts, strict=True):
        shared.append(numpy.ndarray(array.shape, array.dtype, mapping, offset, order=order))  # type: ignore[arg-type]
        shared[-1].flags.writeable = array.flags.writeable
    return shared


def is_shared(array: Any) -> bool:
    return isinstance(_bases(array)[-1], _Mapping)


def mapped_file(array: Any) -> Any:
    """The memmap that `array` is a view of, if a worker would get the same data by opening its file."""
    *_, memmap, mapping = None, *_bases(array)
    if not isinstance(memmap, numpy.memmap) or not isinstance(mapping, mmap.mmap):
        return None
    return memmap if memmap.mode != "c" and memmap.filename and os.path.exists(memmap.filename) else None


def _bases(array: Any) -> list[Any]:
    chain = [array]
    while isinstance(chain[-1], numpy.ndarray) and chain[-1].base is not None:
        chain.append(chain[-1].base)
    return chain


def _reduce(array: Any) -> Any:
    # Batches that come back from workers pass through here too.
    if not is_spawning() or array.base is None or array.size == 0:
        return array.__reduce_ex__(min(4, pickle.DEFAULT_PROTOCOL))
    shape = (type(array), array.shape, array.dtype, array.strides, array.flags.writeable)
    if is_shared(array):
        mapping = _bases(array)[-1]
        return _view, (mapping, _address(array) - _address(mapping), *shape)
    if (memmap := mapped_file(array)) is not None:
        offset = memmap.offset + _address(array) - _address(memmap)
        return _view_of_file, (os.fspath(memmap.filename), offset, *shape)
    return array.__reduce_ex__(min(4, pickle.DEFAULT_PROTOCOL))


def _view(buffer: Any, offset: int, kind: Any, shape: Any, dtype: Any, strides: Any, writeable: bool) -> Any:
    array = numpy.ndarray(shape, dtype, buffer, offset, strides).view(kind)
    array.flags.writeable = writeable
    return array


def _view_of_file(path: str, offset: int, *shape: Any) -> Any:
    is_writeable = shape[-1]
    return _view(numpy.memmap(path, numpy.uint8, "c" if is_writeable else "r"), offset, *shape)


def register() -> None:
    for kind in (numpy.ndarray, numpy.memmap):
        ForkingPickler.register(kind, _reduce)
