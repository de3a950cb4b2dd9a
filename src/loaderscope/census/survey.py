"""A census: the large containers, arrays and open files under some roots. It holds no sample data."""

from __future__ import annotations

import collections
import functools
import gc
import io
import sys
from collections.abc import Mapping
from typing import Any

from loaderscope.census import inspection, sizes
from loaderscope.census.walker import LARGE, Place, storable_label, walk
from loaderscope.linux.interruptions import suppress
from loaderscope.linux.unpatched import time
from loaderscope.model.actions import Census, Holder
from loaderscope.store import secrets

_SMALLEST_BUFFER = 2**20
_MOST_REPORTED = 24
_FILE_WRAPPERS = (io.BufferedReader, io.BufferedRandom)
_DESCRIPTOR_WORDS = ("fd", "fh", "fileno", "descriptor", "handle", "file")
_CACHED_FUNCTION = type(functools.lru_cache(len))


def take_census(roots: Mapping[str, object], *, seconds: float, entries: int, most: int, growth: bool) -> Census:
    """Take a census within about `seconds` of CPU time and `most` objects.

    `entries` is the sample size per container. With `growth` it looks wherever something could pile up, and leaves
    the addresses out.
    """
    deadline = time.thread_time() + seconds
    holders: list[Holder] = []
    files: dict[int, str] = {}
    numbers: dict[int, str] = {}
    stages: dict[str, None] = {}
    large: list[tuple[int, Place, Any]] = []
    for place in walk(roots, seconds=seconds / 2, most=most, all_globals=growth, label=storable_label):
        value = place.value
        if place.alias:
            continue
        if place.link == "attribute" and not growth and "__iter__" in vars(type(value)) and len(stages) < 32:
            stages[secrets.class_name(type(value))] = None
        if type(value) is int and place.link in ("attribute", "global"):
            if str(place.key).rpartition("_")[2].lower() in _DESCRIPTOR_WORDS:  # `channels = 3` is not descriptor 3
                numbers.setdefault(value, place.path)
        elif (descriptor := _descriptor(value)) is not None:
            files.setdefault(descriptor, _owner(place))
        elif (contents := _contents(value, growth)) is not None:
            large.append((inspection.length(contents) or 0, place, contents))
        elif growth and place.link != "item" and (depth := sizes.graph_depth(value)) > LARGE // 4:
            holders.append(
                _holder(place, depth, sizes.Estimate(tensors=depth, holds_graph=True))._replace(type="graph")
            )
        elif (buffer := sizes.buffer_size(value) or _grown_text(value)) >= _SMALLEST_BUFFER:
            found = sizes.Estimate(buffer_bytes=buffer)
            found.addresses = [] if growth else sizes.buffer_pages(value)
            holders.append(_holder(place, None, found))
    for total, place, contents in sorted(large, key=lambda found: -found[0]):
        if time.thread_time() > deadline:
            break
        # Another thread of the job may change a container while it is sampled.
        with suppress(RuntimeError, IndexError):
            found = sizes.estimate(contents, min(entries, max(8, total // 64)))
            found.addresses = [] if growth else found.addresses
            holders.append(_holder(place, total, found))
    holders.sort(key=lambda holder: -holder.bytes - 4096 * (holder.tensors + holder.descriptors))
    return Census(
        holders=holders[:_MOST_REPORTED],
        stages=list(stages),
        files=files,
        numbers={number: path for number, path in numbers.items() if 2 < number < 4096},
    )


def _contents(value: Any, growth: bool) -> Any:
    """The container to sample for this object, if it is one worth sampling."""
    if type(value) is _CACHED_FUNCTION:
        return gc.get_referents(value) if value.cache_info().currsize else None
    total = inspection.length(value)
    if total is None:
        return None
    if total > LARGE:
        return value
    base = inspection.container_type(value)
    if not growth or not total or base is tuple:
        return None
    with suppress(RuntimeError, IndexError):  # changed meanwhile
        first = inspection.sample(value, 1)[0][-1]
        return value if base is collections.deque or sizes.buffer_size(first) is not None else None
    return None


def _grown_text(value: object) -> float:
    return sys.getsizeof(value) if type(value) in (str, io.BytesIO, io.StringIO) else 0


def _holder(place: Place, total: int | None, found: sizes.Estimate) -> Holder:
    value = place.value
    bound = None
    if type(value) is _CACHED_FUNCTION:
        total = value.cache_info().currsize
        bound = value.cache_info().maxsize
    elif inspection.is_a(value, "collections", "deque"):
        bound = vars(collections.deque)["maxlen"].__get__(value)
    return Holder(
        path=place.path[:300],
        type="lru_cache" if type(value) is _CACHED_FUNCTION else secrets.class_name(type(value)),
        link=place.link,
        length=total,
        bound=bound,
        bytes=round(found.bytes),
        object_bytes=round(found.object_bytes),
        descriptors=round(found.descriptors),
        tensors=round(found.tensors),
        graph=found.holds_graph,
        mapped=sizes.is_mapped(value),
        addresses=found.addresses,
    )


def _descriptor(value: Any) -> int | None:
    with suppress(ValueError):  # closed or detached
        if type(value) is io.TextIOWrapper:
            value = value.buffer
        if type(value) in _FILE_WRAPPERS:
            value = value.raw
        return int(value.fileno()) if type(value) is io.FileIO else None
    return None


def _owner(place: Place) -> str:
    """`dataset.archive`, not `dataset.archive.fp`: a library's inner attribute means nothing to the user."""
    inside_library = place.link == "attribute" and not inspection.is_user_module(type(place.parent).__module__)
    return place.path.rpartition(".")[0] if inside_library and place.path.count(".") > 1 else place.path
