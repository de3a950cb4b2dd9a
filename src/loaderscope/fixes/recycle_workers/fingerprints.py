"""Telling whether two workers hold the same in an object that is too large to send, or whose state is native."""

from __future__ import annotations

import contextlib
import ctypes
import io
import marshal
import types
from collections.abc import Mapping
from typing import Any

import numpy
import torch

from loaderscope.census import inspection, sizes
from loaderscope.fixes.pack_lists import repacking
from loaderscope.fixes.pack_lists.stand_in import StandIn
from loaderscope.fixes.recycle_workers import pickling
from loaderscope.fixes.share_arrays import shared_arrays

_IMMUTABLE_TYPE = 1 << 8
_HEAP_TYPE = 1 << 9
_SLAB_ITEMS = 2**20
_NO_STATE = b""
# Their native parts are code, locks, or handles to what lies outside the process.
_STATELESS = (
    *("_abc", "_ctypes", "_io", "_multiprocessing", "_socket", "_thread", "functools", "h5py", "lmdb", "mmap"),
    *("select", "sqlite3", "types", "typing", "weakref"),
)


def of(value: Any, paths: Mapping[int, str]) -> bytes | None:
    """Equal for equal state. None when the state cannot be read."""
    value = repacking.behind(value)
    kind = type(value)
    if issubclass(kind, StandIn):
        return _joined([of_items(part, paths) for part in value.unpacked_parts()])
    if issubclass(kind, numpy.ndarray):
        return _of_array(value, paths)
    if issubclass(kind, torch.Tensor):
        return _of_tensor(value)
    if kind in (io.BytesIO, io.StringIO):
        return of_items(value.getvalue(), paths)
    if kind in (bytearray, bytes, str) or inspection.container_type(value) is not None:
        return of_items(value, paths)
    if kind.__module__.startswith("pyarrow"):  # it cannot be changed, and may map terabytes
        return repr(getattr(value, "nbytes", None)).encode()
    if not any(map(_holds_native_state, kind.__mro__)):
        return _NO_STATE  # its attributes are compared one by one
    return pickling.digest(value, {key: path for key, path in paths.items() if key != id(value)})


def of_items(value: Any, paths: Mapping[int, str]) -> bytes | None:
    with contextlib.suppress(ValueError):  # it holds more than built-in values
        # Unlike pickle, this version of marshal writes no reference count, so a forked worker copies no page.
        return _hashed(marshal.dumps(value, 2))
    base = inspection.container_type(value)
    if base is None:
        return pickling.digest(value, paths)
    return pickling.digest(list(dict.items(value) if base is dict else base.__iter__(value)), paths)


def _holds_native_state(cls: type) -> bool:
    has_native_constructor = type(vars(cls).get("__new__")) is types.BuiltinFunctionType
    if not (has_native_constructor or cls.__flags__ & _IMMUTABLE_TYPE) or cls.__basicsize__ <= object.__basicsize__:
        return False
    if cls.__module__ == "builtins":  # so is an extension's class that names no module
        return bool(cls.__flags__ & _HEAP_TYPE)
    return cls.__module__.partition(".")[0] not in _STATELESS


def _of_array(value: Any, paths: Mapping[int, str]) -> bytes | None:
    array = inspection.plain_array(value)
    outline = repr((array.shape, array.dtype)).encode()
    is_own_copy = shared_arrays.is_shared(value) or getattr(value, "mode", None) == "c"
    if sizes.is_mapped(value) and not is_own_copy:  # every worker sees a write, with the fix or without
        return outline + repr(getattr(value, "filename", None)).encode()
    slabs = numpy.nditer(array, ["external_loop", "buffered", "refs_ok", "zerosize_ok"], buffersize=_SLAB_ITEMS)
    if array.dtype.hasobject:
        return _joined([outline, *(of_items(numpy.asarray(slab).tolist(), paths) for slab in slabs)])
    return _joined([outline, *(_hashed(numpy.asarray(slab).tobytes()) for slab in slabs)])


def _of_tensor(tensor: Any) -> bytes | None:
    if tensor.layout is not torch.strided:
        return None
    outline = repr((tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype)).encode()
    if not tensor.is_cpu or tensor.is_shared():
        return outline
    storage = tensor.untyped_storage()
    return outline + _hashed((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))


def _hashed(data: Any) -> bytes:
    file = pickling.HashingFile()
    file.write(data)
    return file.hash.digest()


def _joined(parts: list[bytes | None]) -> bytes | None:
    known = [part for part in parts if part is not None]
    return _hashed(b"".join(known)) if len(known) == len(parts) else None
