"""Read-only containers whose items lie in shared memory, so that workers can read them without copying them."""

from __future__ import annotations

import copy
import functools
import operator
import reprlib
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from typing import Any, TypeVar, overload

from loaderscope.model.errors import UsageError
from loaderscope.packed import encoding, key_index
from loaderscope.packed.encoding import Layout, Storage
from loaderscope.packed.segment import SegmentWriter, is_spawning
from loaderscope.packed.taken_items import TakenItems

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


class PackedList(Sequence[_Item]):
    """A read-only list in shared memory. It returns values of the same types as it was given.

    A change made inside an item is kept in the process that made it. Made from a tuple, it slices and compares like
    a tuple.

    Args:
        items: The values to copy into shared memory.
    """

    __slots__ = ("_data", "_decode", "_ends", "_items", "_layout", "_plain", "_starts", "_storage")

    def __init__(self, items: Iterable[_Item] = ()) -> None:
        if not isinstance(items, Iterable):
            raise UsageError(f"A {type(items).__name__} cannot be packed. Pass a list or another iterable.")
        writer = SegmentWriter("packed")
        layout = _write_copy(writer, items if type(items) in (list, tuple) else list(items))
        self._open(Storage(writer.seal()), layout, tuple if isinstance(items, tuple) else list)

    def _open(self, storage: Storage, layout: Layout, plain: Any) -> None:
        self._storage = storage
        self._layout = layout
        self._plain = plain
        self._data = storage.data
        numbers = storage.numbers(layout)
        self._decode: Any = encoding.decoder(layout)
        # Either `_items` can be indexed as it is, or it is None and items are decoded between their offsets.
        self._items: Any = None if self._decode else numbers
        self._starts = numbers[:-1]
        self._ends = numbers[1:]
        if layout.mutable:
            unpack = functools.partial(_unpack, self._decode, self._data, numbers)
            self._items = TakenItems(unpack, layout, numbers[-1] - numbers[0])

    def _taken(self) -> dict[int, Any]:
        """The items that were changed, or that something holds."""
        if type(self._items) is not TakenItems:
            return {}
        self._items.take_back()
        return self._items.taken

    @overload
    def __getitem__(self, index: int) -> _Item: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[_Item]: ...
    def __getitem__(self, index: Any) -> Any:
        if type(index) is not int:
            return self._select(index)
        try:
            if self._items is None:
                return self._decode(self._data[self._starts[index] : self._ends[index]])
            return self._items[index]
        except (IndexError, OverflowError):
            raise IndexError(f"index {index} is out of range for {len(self)} items") from None

    def _select(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._plain(self[position] for position in range(len(self))[index])
        return self[int(operator.index(index))]

    def __len__(self) -> int:
        return self._layout.length if self._items is None else len(self._items)

    def __iter__(self) -> Iterator[_Item]:
        if self._items is not None:
            direct: Iterable[_Item] = self._items
            return iter(direct)
        return map(self._decode, map(self._data.__getitem__, map(slice, self._starts, self._ends)))

    def copy(self) -> Any:
        """The items as an ordinary list."""
        return self._plain(self)

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, self._plain) and not (isinstance(other, PackedList) and other._plain is self._plain):
            return NotImplemented
        return len(self) == len(other) and all(a is b or a == b for a, b in zip(self, other, strict=True))

    def __hash__(self) -> int:
        return hash(self.copy() if self._plain is tuple else [])

    def __lt__(self, other: Any) -> Any:
        return self.copy() < other

    def __le__(self, other: Any) -> Any:
        return self.copy() <= other

    def __gt__(self, other: Any) -> Any:
        return self.copy() > other

    def __ge__(self, other: Any) -> Any:
        return self.copy() >= other

    def __add__(self, other: Any) -> Any:
        return self.copy() + other

    def __radd__(self, other: Any) -> Any:
        return other + self.copy()

    def __mul__(self, times: int) -> Any:
        return self.copy() * times

    __rmul__ = __mul__

    def __repr__(self) -> str:
        shown = [reprlib.repr(self[position]) for position in range(min(3, len(self)))]
        rest = [f"... {len(self) - 3:,} more"] if len(self) > 3 else []
        return f"PackedList([{', '.join(shown + rest)}])"

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        layout = self._layout._replace(kept=copy.deepcopy(self._layout.kept, memo))
        return open_list(type(self), self._storage, layout, self._plain, copy.deepcopy(self._taken(), memo))

    def __reduce__(self) -> tuple[Any, ...]:
        if is_spawning():
            return open_list, (type(self), self._storage, self._layout, self._plain, self._taken())
        return PackedList, (self.copy(),)


class PackedDict(Mapping[_Key, _Item]):
    """A read-only dict in shared memory. It keeps the order, and the types of keys and values.

    A change made inside a value is kept in the process that made it.

    Args:
        mapping: A mapping, or pairs of key and value, to copy into shared memory.
    """

    __slots__ = ("_bucket_starts", "_keys", "_layouts", "_positions", "_storage", "_values")

    def __init__(self, mapping: Mapping[_Key, _Item] | Iterable[tuple[_Key, _Item]] = ()) -> None:
        try:
            mapping = mapping if isinstance(mapping, Mapping) else dict(mapping)
        except (TypeError, ValueError) as error:
            raise UsageError(f"This {type(mapping).__name__} is not a mapping ({error}). Pass a dict.") from error
        writer = SegmentWriter("packed")
        keys = mapping.keys()
        layouts = (_write_copy(writer, keys), _write_copy(writer, mapping.values()), *key_index.write(writer, keys))
        self._open(Storage(writer.seal()), layouts)

    def _open(self, storage: Storage, layouts: tuple[Layout, ...]) -> None:
        self._storage = storage
        self._layouts = layouts
        self._keys: PackedList[_Key] = open_list(PackedList, storage, layouts[0], list)
        self._values: PackedList[_Item] = open_list(PackedList, storage, layouts[1], list)
        self._positions = storage.numbers(layouts[2])
        self._bucket_starts = storage.numbers(layouts[3])

    def _find(self, key: object) -> int | None:
        own_hash = hash(key)
        bucket = key_index.bucket(key, len(self._bucket_starts) - 1)
        positions: Iterable[int] = self._positions[self._bucket_starts[bucket] : self._bucket_starts[bucket + 1]]
        for position in positions:
            candidate = self._keys[position]
            # As in a dict, the hashes come first: comparing a NumPy number with a tuple gives an array.
            if candidate is key or (hash(candidate) == own_hash and candidate == key):
                return position
        return None

    def __getitem__(self, key: _Key) -> _Item:
        position = self._find(key)
        if position is None:
            raise KeyError(key)
        return self._values[position]

    def __contains__(self, key: object) -> bool:
        return self._find(key) is not None

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._keys)

    def __reversed__(self) -> Iterator[_Key]:
        return reversed(self._keys)

    def _pairs(self) -> Iterable[tuple[_Key, _Item]]:
        return zip(self._keys, self._values, strict=True)

    def items(self) -> ItemsView[_Key, _Item]:
        return _Items(self)

    def values(self) -> ValuesView[_Item]:
        return _Values(self)

    def copy(self) -> dict[_Key, _Item]:
        """The entries as an ordinary dict."""
        return dict(self._pairs())

    def __or__(self, other: Any) -> Any:
        return self.copy() | other

    def __ror__(self, other: Any) -> Any:
        return other | self.copy()

    def __repr__(self) -> str:
        return f"<PackedDict of {len(self):,} entries>"

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return open_dict(type(self), self._storage, self._layouts, self._keys, copy.deepcopy(self._values, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        if is_spawning():
            return open_dict, (type(self), self._storage, self._layouts, self._keys, self._values)
        return PackedDict, (self.copy(),)


class _Items(ItemsView[Any, Any]):
    """Goes through the entries in order, where the inherited view would look each key up."""

    _mapping: PackedDict[Any, Any]

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return iter(self._mapping._pairs())


class _Values(ValuesView[Any]):
    _mapping: PackedDict[Any, Any]

    def __iter__(self) -> Iterator[Any]:
        return (value for _, value in self._mapping._pairs())


def _write_copy(writer: SegmentWriter, items: Any) -> Layout:
    return encoding.write(writer, items, encoding.survey(items, copies_shared=True))


def _unpack(decode: Any, data: Any, offsets: Sequence[int], position: int) -> Any:
    return decode(data[offsets[position] : offsets[position + 1]])


def open_list(cls: Any, storage: Storage, layout: Layout, plain: Any, taken: dict[int, Any] | None = None) -> Any:
    packed = cls.__new__(cls)
    packed._open(storage, layout, plain)
    if taken:
        packed._items.taken = taken
    return packed


def open_dict(cls: Any, storage: Storage, layouts: tuple[Layout, ...], keys: object, values: object) -> Any:
    packed = cls.__new__(cls)
    packed._open(storage, layouts)
    packed._keys = keys
    packed._values = values
    return packed
