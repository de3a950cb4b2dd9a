"""How a sequence of Python objects is laid out in a segment, and read back with the same values and types."""

from __future__ import annotations

import array
import copyreg
import functools
import gc
import io
import itertools
import marshal
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple, Protocol

from loaderscope.model.errors import LoaderscopeError
from loaderscope.packed import parts
from loaderscope.packed.segment import Segment, SegmentWriter

_CHUNK = 2048
_NUMBER_FORMATS: dict[type, str] = {int: "q", float: "d", bool: "?"}
# marshal is twice as fast as pickle, but silently turns anything with a buffer, such as a NumPy value, into bytes.
# It also reorders sets.
_MARSHALS = frozenset({str, bytes, int, float, complex, bool, type(None), list, tuple, dict})
_DEEPEST = 24
_WIDEST = 2**20
_PROTOCOL = 4  # with 5, an array comes back as a view
_PICKLE_MARK = pickle.PROTO[0]  # no marshalled value starts with it


class Layout(NamedTuple):
    kind: str
    length: int
    start: int
    """Where the numbers, or the offsets of the encoded items, begin."""
    format: str = "q"
    kept: Sequence[object] = ()
    """Objects inside the items that were not copied. The encoded items refer to them by number."""
    mutable: bool = False


class Items(Protocol):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...


class ItemTraits(NamedTuple):
    kept: list[object]
    chunks: set[int]
    """Those that hold any of the kept objects."""
    mutable: bool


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


@functools.cache
def empty_storage() -> Storage:
    return Storage(SegmentWriter("packed").seal())


def survey(items: Items, named: Set[int] = frozenset(), *, copies_shared: bool = False) -> ItemTraits:
    kept: dict[int, object] = {}
    chunks = set()
    mutable = False
    for number, chunk in enumerate(_chunks(items)):
        found = parts.examine(chunk, named, copies_shared=copies_shared)
        mutable |= found.mutable
        if found.kept:
            chunks.add(number)
            kept.update((id(part), part) for part in found.kept)
    return ItemTraits(list(kept.values()), chunks, mutable)


def numbered(kept: Iterable[object]) -> dict[int, int]:
    return {id(part): number for number, part in enumerate(kept)}


def write(writer: SegmentWriter, items: Items, found: ItemTraits) -> Layout:
    kinds = set(map(type, items))
    kind = kinds.pop() if len(kinds) == 1 and not found.kept else None
    if kind in _NUMBER_FORMATS and (kind is not int or -(2**63) <= min(items) <= max(items) < 2**63):
        start = writer.align()
        for chunk in _chunks(items):
            writer.write(bytes(chunk) if kind is bool else array.array(_NUMBER_FORMATS[kind], chunk))
        return Layout("numbers", len(items), start, _NUMBER_FORMATS[kind])
    if kind is not None and _is_numpy_number(kind):
        numpy = sys.modules["numpy"]
        start = writer.align()
        for chunk in _chunks(items):
            writer.write(numpy.array(chunk, kind).tobytes())
        return Layout("numpy", len(items), start, numpy.dtype(kind).char)
    return _write_encoded(writer, items, kind, found)


def _write_encoded(writer: SegmentWriter, items: Items, kind: type | None, found: ItemTraits) -> Layout:
    offsets = array.array("q", [writer.size])
    encodings = set()
    kept = numbered(found.kept)
    for number, chunk in enumerate(_chunks(items)):
        if number in found.chunks:
            encoding = "pickle"
            encoded = [pickled(item, kept) for item in chunk]
        else:
            encoding, encoded = _encode(chunk, kind)
        encodings.add(encoding)
        offsets.extend(itertools.accumulate(map(len, encoded), initial=offsets.pop()))
        writer.write(b"".join(encoded))
    start = writer.align()
    writer.write(offsets)
    widest = next((name for name in ("pickle", "surrogates") if name in encodings), None)
    return Layout(widest or next(iter(encodings), "bytes"), len(items), start, "q", found.kept, found.mutable)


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


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, kept: Mapping[int, int]) -> None:
        super().__init__(file, _PROTOCOL)
        self.kept = kept

    def persistent_id(self, part: object) -> int | None:
        return self.kept.get(id(part))


class _Unpickler(pickle.Unpickler):
    kept: Sequence[object]

    def persistent_load(self, number: int) -> object:
        return self.kept[number]


@functools.cache
def _reducers(torch: Any) -> Mapping[type, Callable[[Any], Any]]:
    def by_value(tensor: Any) -> Any:
        """torch's own pickle of a tensor differs each time, and `.numpy()` would mark the storage as lent."""
        if not parts.is_plain_tensor(tensor):
            return tensor.__reduce_ex__(_PROTOCOL)
        return _tensor_from, (tensor.clone().numpy(),)

    return copyreg.dispatch_table | ({} if torch is None else {torch.Tensor: by_value})


def _tensor_from(values: Any) -> Any:
    import torch

    return torch.tensor(values, device="cpu")


def pickled(item: object, kept: Mapping[int, int] | None = None) -> bytes:
    try:
        file = io.BytesIO()
        pickler = _Pickler(file, kept) if kept else pickle.Pickler(file, _PROTOCOL)
        pickler.dispatch_table = _reducers(sys.modules.get("torch"))
        pickler.dump(item)
        return file.getvalue()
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


def _load_with(kept: Sequence[object], encoded: bytes) -> Any:
    if encoded[0] != _PICKLE_MARK:
        return marshal.loads(encoded)
    unpickler = _Unpickler(io.BytesIO(encoded))
    unpickler.kept = kept
    return unpickler.load()


def decoder(layout: Layout) -> Callable[[bytes], Any] | None:
    """None for numbers, which are read as they lie."""
    return functools.partial(_load_with, layout.kept) if layout.kept else _DECODERS.get(layout.kind)


_DECODERS: dict[str, Callable[[bytes], Any]] = {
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


def _chunks(items: Items) -> Iterator[list[Any]]:
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, _CHUNK)):
        yield chunk
