"""The packed containers that `pack-lists` puts in place of the user's own.

The user's code did not ask for a read-only container. So a write, such as a shuffle between epochs, turns a stand-in
back into an ordinary container in that process, and a saved copy is an ordinary container too.
"""

from __future__ import annotations

import abc
import collections
import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from loaderscope.fixes import encoding
from loaderscope.fixes.base import warn
from loaderscope.fixes.encoding import Layout, Storage
from loaderscope.fixes.packed import PackedDict, PackedList, open_dict, open_list, write_dict
from loaderscope.fixes.segment import SegmentWriter, is_spawning

_LIST_WRITES = ("__setitem__", "__delitem__", "append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort")
_DICT_WRITES = ("__setitem__", "__delitem__", "clear", "move_to_end", "pop", "popitem", "setdefault", "update")
_ARRAY_WRITES = ("__setitem__", "fill", "partition", "put", "sort")
_ARRAY_OPERATORS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__add__", "__radd__", "__mul__")


def _forward(names: tuple[str, ...], through: str) -> Callable[[Any], Any]:
    """Give a class methods that run on the ordinary container that its method `through` returns."""

    def forwarded(name: str) -> Any:
        return lambda self, *args, **options: getattr(getattr(self, through)(), name)(*args, **options)

    def decorate(cls: Any) -> Any:
        for name in names:
            setattr(cls, name, forwarded(name))
        return cls

    return decorate


class StandIn(abc.ABC):
    """What all stand-ins share: `_thawed` is the ordinary container once there has been a write."""

    _path = "A packed container"
    _thawed: Any = None

    @abc.abstractmethod
    def _reopening(self) -> tuple[Any, tuple[Any, ...]]:
        """A function and its arguments, which open the same shared items again."""

    @abc.abstractmethod
    def _unpacked(self) -> Any: ...

    def _state(self) -> dict[str, Any]:
        return {"_path": self._path}

    def _thaw(self) -> Any:
        if self._thawed is None:
            warn("pack-lists", f"{self._path} is being changed, so this process has unpacked it.")
            self._thawed = self._unpacked()
        return self._thawed

    def _current(self) -> Any:
        return self._unpacked() if self._thawed is None else self._thawed

    def copy(self) -> Any:
        return self._unpacked() if self._thawed is None else copy.copy(self._thawed)

    def __copy__(self) -> Any:
        return self.copy() if self._thawed is not None else _reopen(*self._reopening(), self._state())

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__() if self._thawed is None else copy.deepcopy(self._thawed, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        if is_spawning() and self._thawed is None:
            return _reopen, (*self._reopening(), self._state())
        return copy.copy, (self._current(),)


def _reopen(opener: Any, arguments: tuple[Any, ...], state: dict[str, Any]) -> Any:
    packed = opener(*arguments)
    vars(packed).update(state)
    return packed


@_forward(_LIST_WRITES, "_thaw")
class ListStandIn(StandIn, PackedList[Any]):
    def _reopening(self) -> tuple[Any, tuple[Any, ...]]:
        return open_list, (type(self), self._storage, self._layout, self._plain)

    def _unpacked(self) -> Any:
        return self._plain(self)

    def _thaw(self) -> Any:
        if self._plain is tuple:
            raise TypeError(f"{self._path} is a tuple, which cannot be changed")
        self._items = super()._thaw()
        return self._items

    def __iadd__(self, other: Any) -> Any:
        if self._plain is tuple:
            return self + other
        self._thaw().extend(list(other))
        return self


@_forward(_DICT_WRITES, "_thaw")
class DictStandIn(StandIn, PackedDict[Any, Any]):
    _empty: Any
    """An empty dict of the original's kind, with its default factory."""
    _defaults: dict[Any, Any]
    """What reading missing keys has added to a defaultdict. That is too common to unpack for."""

    def _reopening(self) -> tuple[Any, tuple[Any, ...]]:
        return open_dict, (type(self), self._storage, self._layouts)

    def _unpacked(self) -> Any:
        plain = self._empty.copy()
        plain.update(self._pairs())
        return plain

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        for part in (super()._pairs(), self._defaults.items()) if self._thawed is None else (self._thawed.items(),):
            yield from part

    def __getitem__(self, key: Any) -> Any:
        if self._thawed is not None:
            return self._thawed[key]
        position = self._find(key)
        if position is not None:
            return self._values[position]
        if key not in self._defaults:
            self._defaults[key] = self._empty.copy()[key]
        return self._defaults[key]

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __contains__(self, key: object) -> bool:
        return key in self._thawed if self._thawed is not None else key in self._defaults or super().__contains__(key)

    def __len__(self) -> int:
        return len(self._thawed) if self._thawed is not None else len(self._keys) + len(self._defaults)

    def __iter__(self) -> Iterator[Any]:
        for part in (self._keys, self._defaults) if self._thawed is None else (self._thawed,):
            yield from part

    def __reversed__(self) -> Iterator[Any]:
        yield from list(self)[::-1]

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"_empty": self._empty, "_defaults": copy.deepcopy(self._defaults)}


@_forward(_ARRAY_WRITES, "_thaw")
@_forward(_ARRAY_OPERATORS, "_current")
class ArrayStandIn(StandIn):
    """For a NumPy array of Python objects. Indexing reads only what it selects; all else unpacks a passing copy."""

    dtype = numpy.dtype(object)

    def __init__(self, storage: Storage, items: Layout, positions: Layout, shape: tuple[int, ...]) -> None:
        self._opened = (storage, items, positions, shape)
        self._flat, self._positions = (
            open_list(PackedList, storage, items, list),
            storage.numbers(positions).reshape(shape),
        )
        self.shape, self.ndim, self.size = shape, len(shape), math.prod(shape)

    def _reopening(self) -> tuple[Any, tuple[Any, ...]]:
        return ArrayStandIn, self._opened

    def _unpacked(self) -> Any:
        return self._gather(self._positions)

    def _gather(self, positions: Any) -> Any:
        items = map(self._flat.__getitem__, positions.ravel().tolist())
        return numpy.fromiter(items, object, positions.size).reshape(positions.shape)

    def __getitem__(self, index: Any) -> Any:
        if self._thawed is not None:
            return self._thawed[index]
        chosen = self._positions[index]
        return self._gather(chosen) if isinstance(chosen, numpy.ndarray) else self._flat[int(chosen)]

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        current = self.copy() if copy else self._current()
        return current if dtype is None else current.astype(dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(numpy.ndarray, name):
            raise AttributeError(name)
        return getattr(self._current(), name)


PACKABLE = (list, tuple, dict, collections.OrderedDict, collections.defaultdict, numpy.ndarray)


def write(writer: SegmentWriter, original: Any, path: str) -> Callable[[Storage], Any]:
    """Write a container's items. The result makes its stand-in, once the segment is sealed."""
    kind, state = type(original), {"_path": path}
    if kind is numpy.ndarray:
        items, shape = encoding.write(writer, original.ravel()), original.shape
        positions = Layout("numpy", original.size, writer.align())
        writer.write(numpy.arange(original.size, dtype="q"))
        return lambda storage: _reopen(ArrayStandIn, (storage, items, positions, shape), state)
    if issubclass(kind, dict):
        layouts = write_dict(writer, original.keys(), original.values())
        empty = kind(original.default_factory) if kind is collections.defaultdict else kind()
        extra = {"_empty": empty, "_defaults": {}}
        return lambda storage: _reopen(open_dict, (DictStandIn, storage, layouts), state | extra)
    layout = encoding.write(writer, original)
    return lambda storage: _reopen(open_list, (ListStandIn, storage, layout, kind), state)
