"""The stand-ins for a list, a tuple, a dict and an array of objects."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy

from loaderscope.fixes.pack_lists.contents import Contents
from loaderscope.fixes.pack_lists.stand_in import StandIn, create
from loaderscope.packed import encoding
from loaderscope.packed.containers import PackedDict, PackedList, open_list
from loaderscope.packed.encoding import Layout

_LIST_WRITES = ("__setitem__", "__delitem__", "append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort")
_DICT_WRITES = ("__setitem__", "__delitem__", "clear", "move_to_end", "pop", "popitem", "setdefault", "update")
_ARRAY_WRITES = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ifloordiv__", "__imod__")
_ARRAY_READS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__contains__", "__bool__", "tolist")
_ARRAY_SUMS = ("__add__", "__radd__", "__sub__", "__rsub__", "__mul__", "__rmul__", "__truediv__", "__rtruediv__")


def _forward(names: tuple[str, ...], through: str) -> Callable[[Any], Any]:
    """Give a class methods that run on the ordinary container that its method `through` returns."""

    def forwarded(name: str) -> Any:
        def method(self: Any, *args: Any, **options: Any) -> Any:
            ordinary = getattr(self, through)()
            result = getattr(ordinary, name)(*args, **options)
            return self if result is ordinary else result

        return method

    def decorate(cls: Any) -> Any:
        for name in names:
            setattr(cls, name, forwarded(name))
        return cls

    return decorate


@_forward((*_LIST_WRITES, "__imul__", "__iadd__"), "_to_write")
class ListStandIn(StandIn, PackedList[Any]):
    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._plain

    def _show(self, contents: Contents) -> None:
        self._open(contents.storage, contents.layouts[0], contents.form)

    def _release(self) -> None:
        nothing = Layout("numbers", 0, 0)
        self._items = self._thawed  # first, for threads that are reading
        self._contents = Contents(encoding.empty_storage(), (nothing,), self._plain)
        self._storage = self._contents.storage
        self._layout = nothing
        self._data = self._storage.data
        self._starts = self._ends = self._decode = None

    def _lists(self) -> list[PackedList[Any]]:
        return [self]

    def _unpacked(self) -> Any:
        return self._plain(PackedList.__iter__(self))

    def __iter__(self) -> Iterator[Any]:
        """As with a list, a loop sees the writes that are made while it runs."""
        done = 0
        if self._thawed is None:
            for item in PackedList.__iter__(self):
                if self._thawed is not None:
                    break
                yield item
                done += 1
        yield from itertools.islice(self._thawed or (), done, None)


class TupleStandIn(ListStandIn):
    def _to_write(self) -> Any:
        raise TypeError(f"{self._path} is a tuple, which cannot be changed")

    def __iadd__(self, other: Any) -> Any:
        return self + other

    def __imul__(self, times: int) -> Any:
        return self * times


@_forward((*_DICT_WRITES, "__ior__"), "_to_write")
class DictStandIn(StandIn, PackedDict[Any, Any]):
    _defaults: dict[Any, Any]
    """What reading missing keys has added to a defaultdict. That is too common to unpack for."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._contents.form)

    @property
    def default_factory(self) -> Any:
        return (self._contents.form if self._thawed is None else self._thawed).default_factory

    def _show(self, contents: Contents) -> None:
        self._open(contents.storage, contents.layouts)
        self._defaults = {}

    def _lists(self) -> list[PackedList[Any]]:
        return [self._keys, self._values]

    def _unpacked(self) -> Any:
        plain = self._contents.form.copy()
        plain.update(self._pairs())
        return plain

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        if self._thawed is not None:
            yield from self._thawed.items()
            return
        for key, value in itertools.chain(PackedDict._pairs(self), self._defaults.items()):
            yield key, value if self._thawed is None else self._thawed[key]

    def __getitem__(self, key: Any) -> Any:
        if self._thawed is not None:
            return self._thawed[key]
        position = self._find(key)
        if position is not None:
            return self._values[position]
        if key not in self._defaults:
            self._defaults[key] = self._contents.form.copy()[key]
        return self._defaults[key]

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __contains__(self, key: object) -> bool:
        if self._thawed is not None:
            return key in self._thawed
        return key in self._defaults or self._find(key) is not None

    def __len__(self) -> int:
        return len(self._thawed) if self._thawed is not None else len(self._keys) + len(self._defaults)

    def __iter__(self) -> Iterator[Any]:
        keys: Iterable[Any] = itertools.chain(self._keys, self._defaults) if self._thawed is None else self._thawed
        return iter(keys)

    def __reversed__(self) -> Iterator[Any]:
        keys: list[Any] = list(self)
        return iter(keys[::-1])

    def _is_constant(self) -> bool:
        return not self._defaults and StandIn._is_constant(self)

    def _state(self) -> dict[str, Any]:
        return StandIn._state(self) | {"defaults": self._defaults}

    def __setstate__(self, state: dict[str, Any]) -> None:
        StandIn.__setstate__(self, state)
        self._defaults = state["defaults"]


@_forward(_ARRAY_WRITES, "_to_write")
@_forward(_ARRAY_READS + _ARRAY_SUMS, "_current")
class ArrayStandIn(StandIn):
    """For a NumPy array of Python objects. Whatever may give a view of it, such as a slice, unpacks it."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return numpy.ndarray

    dtype = property(lambda self: numpy.dtype(object))
    shape = property(lambda self: self._contents.form if self._thawed is None else self._thawed.shape)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))

    def _show(self, contents: Contents) -> None:
        self._flat = open_list(PackedList, contents.storage, contents.layouts[0], list)
        if contents.layouts[1].length:
            self._positions = contents.storage.numbers(contents.layouts[1]).reshape(contents.form)
        else:
            self._positions = None

    def _lists(self) -> list[PackedList[Any]]:
        return [self._flat]

    def _unpacked(self) -> Any:
        return self._gather(self._positions)

    def _gather(self, positions: Any) -> Any:
        items = map(self._flat.__getitem__, positions.ravel().tolist())
        return numpy.fromiter(items, object, positions.size).reshape(positions.shape)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | numpy.integer) and self.ndim > 1:
            # `numpy.random.shuffle` swaps the rows of anything but a real array by assignment, which spoils views.
            row = self._gather(self._positions[index]) if self._thawed is None else self._thawed[index].copy()
            row.flags.writeable = False
            return row
        if self._thawed is not None:
            return self._thawed[index]
        chosen = self._positions[index]
        if not isinstance(chosen, numpy.ndarray):
            return self._flat[int(chosen)]
        return self.thaw()[index] if numpy.may_share_memory(chosen, self._positions) else self._gather(chosen)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.asarray(self.copy() if copy else self.thaw(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(numpy.ndarray, name):
            raise AttributeError(name)
        return getattr(self.thaw(), name)


def over(contents: Contents, path: str) -> Any:
    """The stand-in for the container that these contents were packed from."""
    if isinstance(contents.form, dict):
        return create(DictStandIn, contents, path)
    if isinstance(contents.form, tuple):
        return create(ArrayStandIn, contents, path)
    return create(TupleStandIn if contents.form is tuple else ListStandIn, contents, path)


def _as_json(encoder: json.JSONEncoder, value: Any) -> Any:
    """json's C code takes only a real list or dict, and asks here about anything else."""
    return value._current() if issubclass(type(value), ListStandIn | DictStandIn) else _usual_json(encoder, value)


_usual_json = json.JSONEncoder.default
json.JSONEncoder.default = _as_json  # type: ignore[assignment,method-assign]
