"""Checksums of whole batches, of every value and type in them. They go to the supervisor and are never stored."""

from __future__ import annotations

import enum
import numbers
import pickle
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from loaderscope.census import inspection

_PLAIN = (numbers.Number, type(None), enum.Enum, range)


def of_batch(batch: object) -> int | None:
    """None when some part of it cannot be read."""
    checksum = 0
    try:
        for part in _parts(batch):
            checksum = zlib.crc32(part, checksum)
    except Exception:  # noqa: BLE001 - a batch may hold anything, and then it is unverifiable
        return None
    return checksum


def of_samples(batch: object) -> list[int | None]:
    """One checksum for each sample of a collated batch, so that batches of other make-ups can be compared."""
    columns = list(_columns(batch))
    lengths = {len(column) for column in columns}
    if len(lengths) != 1:
        return [of_batch(batch)]
    return [of_batch([column[row] for column in columns]) for row in range(lengths.pop())]


def _columns(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    elif isinstance(value, list | tuple) and all(isinstance(item, str | bytes) for item in value):
        yield value
        return
    if isinstance(value, list | tuple):
        for item in value:
            yield from _columns(item)
    else:
        yield value if getattr(value, "ndim", 0) else [value]


def _parts(value: object) -> Iterator[bytes]:
    yield type(value).__name__.encode()
    if isinstance(value, torch.Tensor):
        yield from _tensor_parts(value.detach())
    elif isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype}{value.shape}".encode()
        yield from _parts(value.tolist()) if value.dtype.hasobject else [value.tobytes()]
    elif isinstance(value, str):
        yield value.encode(errors="surrogatepass")
    elif isinstance(value, bytes | bytearray | memoryview):
        yield bytes(value)
    elif isinstance(value, int):
        yield hex(value).encode()  # a huge number has no decimal form
    elif isinstance(value, _PLAIN):
        yield repr(value).encode()
    elif isinstance(value, set | frozenset):
        yield repr(sorted(of_batch(item) or 0 for item in value)).encode()
    elif isinstance(value, Mapping | list | tuple):
        yield str(len(value)).encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(item)
    else:
        yield from _object_parts(value)


def _tensor_parts(tensor: torch.Tensor) -> Iterator[bytes]:
    if tensor.is_nested:
        yield from _parts(list(tensor.unbind()))
    elif tensor.layout != torch.strided:
        sparse = tensor.to_sparse_coo().coalesce()
        yield from _parts([tuple(tensor.shape), sparse.indices(), sparse.values()])
    else:
        yield f"{tensor.dtype}{tuple(tensor.shape)}".encode()
        if tensor.numel():
            flat = tensor.cpu().resolve_conj().contiguous().as_strided((tensor.numel(),), (1,))
            yield flat.view(torch.uint8).numpy()


def _object_parts(value: Any) -> Iterator[bytes]:
    if inspection.is_a(value, "PIL.Image", "Image"):
        yield from _parts([value.mode, value.size, value.tobytes()])
    elif inspection.is_a(value, "pathlib", "PurePath"):
        yield from _parts(str(value))
    else:
        # What would be pickled, but by value: a pickle's bytes also depend on which objects are the same one.
        reduced = None if callable(value) else value.__reduce_ex__(4)
        if isinstance(reduced, tuple):
            yield from _parts([*reduced[1:3], *(list(items or ()) for items in reduced[3:5])])
        else:
            yield pickle.dumps(value)
