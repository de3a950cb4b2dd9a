"""How a sequence of Python objects is laid out in a segment, and read back with the same values and types."""

from __future__ import annotations

import array
import functools
import gc
import itertools
import marshal
import pickle
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from loaderscope.errors import LoaderscopeError
from loaderscope.fixes.segment import Segment, SegmentWriter

_CHUNK = 2048
_NUMBER_FORMATS: dict[type, str] = {int: "q", float: "d", bool: "?"}
# marshal is twice as fast as pickle, but silently turns anything with a buffer, such as a NumPy value, into bytes.
_MARSHALS = frozenset({str, bytes, int, float, complex, bool, type(None), list, tuple, dict, set, frozenset})
_DEEPEST = 24
_WIDEST = 2**20
_PICKLE_MARK = pickle.PROTO[0]  # no marshalled value starts with it


class Layout(NamedTuple):
    kind: str
    length: int
    start: int
    """Where the numbers, or the offsets of the encoded items, begin."""
    format: str = "q"


class Storage:
    """A segment, mapped once for all the containers in it."""

    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self.data = segment.map()

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.segment,)

    def numbers(self, layout: Layout) -> Any:
        """The sequence of numbers; for encoded items, their offsets."""
        if layout.kind == "numpy":
            import numpy

            return numpy.frombuffer(self.data, layout.format, layout.length, layout.start)
        count = layout.length + (layout.kind != "numbers")
        end = layout.start + count * (1 if layout.format == "?" else 8)
        return memoryview(self.data)[layout.start : end].cast(layout.format)  # type: ignore[call-overload]


def write(writer: SegmentWriter, items: Collection[Any]) -> Layout:
    kinds = set(map(type, items))
    kind = kinds.pop() if len(kinds) == 1 else None
    if kind in _NUMBER_FORMATS and (kind is not int or -(2**63) <= min(items) <= max(items) < 2**63):
        start = writer.align()
        for chunk in _chunks(items):
            writer.write(bytes(chunk) if kind is bool else array.array(_NUMBER_FORMATS[kind], chunk))
        return Layout("numbers", len(items), start, _NUMBER_FORMATS[kind])
    if kind is not None and _is_numpy_number(kind):
        numpy, start = sys.modules["numpy"], writer.align()
        for chunk in _chunks(items):
            writer.write(numpy.array(chunk, kind).tobytes())
        return Layout("numpy", len(items), start, numpy.dtype(kind).char)
    return _write_encoded(writer, items, kind)


def _write_encoded(writer: SegmentWriter, items: Collection[Any], kind: type | None) -> Layout:
    offsets, encodings = array.array("q", [writer.size]), set()
    for chunk in _chunks(items):
        encoding, encoded = _encode(chunk, kind)
        encodings.add(encoding)
        offsets.extend(itertools.accumulate(map(len, encoded), initial=offsets.pop()))
        writer.write(b"".join(encoded))
    start = writer.align()
    writer.write(offsets)
    widest = next((name for name in ("pickle", "surrogates") if name in encodings), None)
    return Layout(widest or next(iter(encodings), "bytes"), len(items), start)


def _encode(chunk: list[Any], kind: type | None) -> tuple[str, list[bytes]]:
    if kind is bytes:
        return "bytes", chunk
    if kind is str:
        try:
            return "text", list(map(str.encode, chunk))
        except UnicodeEncodeError:
            return "surrogates", [item.encode("utf-8", "surrogatepass") for item in chunk]
    if is_plain(chunk):
        return "marshal", list(map(marshal.dumps, chunk))
    return "pickle", [marshal.dumps(item) if is_plain([item]) else pickled(item) for item in chunk]


def pickled(item: object) -> bytes:
    try:
        return pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
    except Exception as error:  # the item's class may raise anything
        name = type(item).__name__
        raise LoaderscopeError(f"A {name} cannot be packed ({error}). Pack only items that pickle.") from error


def is_plain(level: list[Any]) -> bool:
    """Whether these objects are built-in values and containers all the way down."""
    for _ in range(_DEEPEST):
        # The width also ends the walk through an item that holds itself.
        if len(level) > _WIDEST or not _MARSHALS.issuperset(map(type, level)):
            return False
        level = gc.get_referents(*level)
        if not level:
            return True
    return False


def _load_either(encoded: bytes) -> Any:
    return pickle.loads(encoded) if encoded[0] == _PICKLE_MARK else marshal.loads(encoded)


DECODERS: dict[str, Callable[[bytes], Any]] = {
    "text": bytes.decode,
    "surrogates": functools.partial(bytes.decode, errors="surrogatepass"),
    "bytes": bytes,
    "marshal": marshal.loads,
    "pickle": _load_either,
}


def _is_numpy_number(kind: type) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy is None or not issubclass(kind, (numpy.integer, numpy.inexact, numpy.bool_)):
        return False
    return kind.__module__ == "numpy" and kind is not numpy.timedelta64


def _chunks(items: Collection[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, _CHUNK)):
        yield chunk
