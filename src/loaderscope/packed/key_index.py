"""A hash table of a PackedDict's keys that every process can use, whatever its PYTHONHASHSEED."""

from __future__ import annotations

import datetime
import enum
import numbers
import pathlib
import uuid
import zlib
from collections.abc import Collection
from typing import Any

from loaderscope.packed.encoding import Layout
from loaderscope.packed.segment import SegmentWriter

_SPREAD = 0x9E3779B97F4A7C15
_WORD = 2**64 - 1


def stable_hash(key: Any) -> int | None:
    """Equal for equal keys, in every process. None for a key whose type allows no such hash."""
    if isinstance(key, str):
        return zlib.crc32(str.encode(key, "utf-8", "surrogatepass"))
    if isinstance(key, bytes):
        return zlib.crc32(key)
    if isinstance(key, int | uuid.UUID | numbers.Number) or type(key).__name__ in ("bool", "bool_"):
        return hash(key) if key == key else None  # a NaN is found by identity alone
    if isinstance(key, tuple | frozenset):
        parts = [stable_hash(part) for part in key]
        if None in parts:
            return None
        return hash(tuple(parts) if isinstance(key, tuple) else frozenset(parts))
    if isinstance(key, pathlib.PurePath | enum.Enum):
        return stable_hash(str(key).lower())
    if type(key) is datetime.date:
        return key.toordinal()
    return 0 if key is None else None


def bucket(key: object, buckets: int) -> int:
    # Keys with no stable hash share a bucket: slow, but right.
    return (((stable_hash(key) or 0) * _SPREAD & _WORD) >> 24) % buckets


def write(writer: SegmentWriter, keys: Collection[Any]) -> tuple[Layout, Layout]:
    """Write the keys' positions sorted by bucket, and where each bucket starts among them."""
    import numpy

    count = max(1, len(keys))
    buckets = numpy.fromiter((bucket(key, count) for key in keys), numpy.int64, len(keys))
    starts = numpy.concatenate([[0], numpy.bincount(buckets, minlength=count).cumsum()])
    layouts = []
    for column in (numpy.argsort(buckets, kind="stable"), starts):
        layouts.append(Layout("numbers", len(column), writer.align()))
        writer.write(column.astype(numpy.int64, copy=False))
    return layouts[0], layouts[1]
