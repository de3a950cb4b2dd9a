"""The packed containers that `pack-lists` puts in place of the user's own.

The user's code did not ask for a read-only container. So after a write, such as a shuffle between epochs, a stand-in
passes everything on to an ordinary container. It does the same from the start when the script holds the original too.
Workers then get a packed copy of that container, made as they start.
"""

from __future__ import annotations

import abc
import collections
import contextlib
import copy
import itertools
import json
import math
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any, NamedTuple

import numpy

from loaderscope.census import inspection
from loaderscope.census.walker import walk
from loaderscope.fixes import starting
from loaderscope.fixes.base import warn
from loaderscope.model.errors import LoaderscopeError
from loaderscope.packed import encoding, key_index, parts
from loaderscope.packed.containers import PackedDict, PackedList, open_list
from loaderscope.packed.encoding import Layout, Storage
from loaderscope.packed.loans import Loans
from loaderscope.packed.segment import SegmentWriter, is_spawning

PACKABLE = (list, tuple, dict, collections.OrderedDict, collections.defaultdict, numpy.ndarray)

_LIST_WRITES = ("__setitem__", "__delitem__", "append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort")
_DICT_WRITES = ("__setitem__", "__delitem__", "clear", "move_to_end", "pop", "popitem", "setdefault", "update")
_ARRAY_WRITES = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ifloordiv__", "__imod__")
_ARRAY_READS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__contains__", "__bool__", "tolist")
_ARRAY_SUMS = ("__add__", "__radd__", "__sub__", "__rsub__", "__mul__", "__rmul__", "__truediv__", "__rtruediv__")
_MOST_TAKEN = 1024
"""Workers inherit this many changed items as ordinary objects. Beyond that, the container is packed again."""


class Contents(NamedTuple):
    storage: Storage
    layouts: tuple[Layout, ...]
    form: Any
    """`list` or `tuple`, an empty dict of the original's kind, or an array's shape."""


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


class StandIn(abc.ABC):
    _path: str
    _contents: Contents
    _thawed: Any = None
    """The ordinary container, once there is one."""
    _for_workers: Contents | None = None

    @abc.abstractmethod
    def _show(self, contents: Contents) -> None: ...

    @abc.abstractmethod
    def _lists(self) -> list[PackedList[Any]]: ...

    @abc.abstractmethod
    def _unpacked(self) -> Any: ...

    def adopt(self, contents: Contents) -> None:
        self._show(contents)
        self._contents = contents
        self._thawed = None

    def follow(self, ordinary: Any) -> None:
        self._thawed = ordinary
        self._release()

    def _release(self) -> None:
        """Let go of the packed items, and of those that were taken out."""
        nothing = Layout("numbers", 0, 0)
        self._contents = Contents(encoding.empty_storage(), (nothing,) * 4, self._contents.form)
        self._show(self._contents)

    def _loans(self) -> list[Loans]:
        return [each._items for each in self._lists() if type(each._items) is Loans]

    def changed_items(self) -> float:
        """How many of its items are ordinary objects in this process."""
        if self._thawed is not None:
            return math.inf
        for loans in self._loans():
            loans.take_back()
        return sum(len(loans.taken) for loans in self._loans())

    def unpacked_parts(self) -> list[Any]:
        """The ordinary containers in which this process keeps what differs from the packed items."""
        if self.changed_items() == math.inf:
            return [self._thawed]
        return [dict(sorted(loans.taken.items())) for loans in self._loans()]

    def _thaw(self) -> Any:
        with _thawing:
            if self._thawed is None:
                self.follow(self._unpacked())
        return self._thawed

    def _to_write(self) -> Any:
        if self._thawed is None:
            warn("pack-lists", f"{self._path} is being changed, so this process has unpacked it.")
        return self._thaw()

    def _current(self) -> Any:
        return self._unpacked() if self._thawed is None else self._thawed

    def copy(self) -> Any:
        return self._unpacked() if self._thawed is None else copy.copy(self._thawed)

    def _is_constant(self) -> bool:
        return self._thawed is None and not any(layout.mutable or layout.kept for layout in self._contents.layouts)

    def __copy__(self) -> Any:
        return stand_in(self._contents, self._path) if self._is_constant() else self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__() if self._is_constant() else copy.deepcopy(self._current(), memo)

    def __repr__(self) -> str:
        return repr(self._current())

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        if not is_spawning():  # what is saved should not depend on loaderscope
            return operator.getitem, ((self._current(),), 0)
        if _prepare_workers() and self._for_workers is not None:
            return stand_in, (self._for_workers, self._path)
        return stand_in, (self._contents, self._path), self._state()

    def _state(self) -> dict[str, Any]:
        return {"thawed": self._thawed, "taken": [loans.taken for loans in self._loans()]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for loans, taken in zip(self._loans(), state["taken"], strict=True):
            loans.taken = taken
        if state["thawed"] is not None:
            self.follow(state["thawed"])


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
        return self._thaw()[index] if numpy.may_share_memory(chosen, self._positions) else self._gather(chosen)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.asarray(self.copy() if copy else self._thaw(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(numpy.ndarray, name):
            raise AttributeError(name)
        return getattr(self._thaw(), name)


_thawing = threading.RLock()
_living: weakref.WeakValueDictionary[int, StandIn] = weakref.WeakValueDictionary()
_prepared_for: weakref.WeakSet[Any] = weakref.WeakSet()
_forking = threading.local()
_left_behind: list[object] = []


def stand_in(contents: Contents, path: str) -> Any:
    kinds = {dict: DictStandIn, tuple: ArrayStandIn}
    sequence = TupleStandIn if contents.form is tuple else ListStandIn
    kind: Any = next((cls for base, cls in kinds.items() if isinstance(contents.form, base)), sequence)
    made = kind.__new__(kind)
    made._path = path
    made.adopt(contents)
    _living[id(made)] = made
    return made


class MostlyShared(Exception):
    """Most items would have to stay as they are."""


def write(writer: SegmentWriter, original: Any, named: Set[int]) -> Callable[[Storage], Contents]:
    """Write a container's items. The result gives its contents, once the segment is sealed."""
    kind = type(original)
    form: Any = kind
    columns = [original]
    if kind is numpy.ndarray:
        form = original.shape
        columns = [original.reshape(-1) if original.flags.c_contiguous else _Flat(original)]
    elif issubclass(kind, dict):
        form = kind(original.default_factory) if kind is collections.defaultdict else kind()
        columns = [original.keys(), original.values()]
    surveys = [encoding.survey(column, named) for column in columns]
    if any(len(survey.kept) > len(column) / 2 for survey, column in zip(surveys, columns, strict=True)):
        raise MostlyShared
    layouts = [encoding.write(writer, column, survey) for survey, column in zip(surveys, columns, strict=True)]
    if kind is numpy.ndarray:
        layouts.append(Layout("numpy", original.size, writer.align()))
        writer.write(numpy.arange(original.size, dtype="q"))
    elif issubclass(kind, dict):
        layouts += key_index.write(writer, original.keys())
    return lambda storage: Contents(storage, tuple(layouts), form)


class _Flat:
    """An array's items in order, without the second reference to each that a flattened copy would hold."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        flat: Iterator[Any] = self._array.flat
        return flat


def _prepare_workers() -> bool:
    """Once for each iterator, pack what its workers would inherit unpacked. False if it is not they that start."""
    iterator = starting.iterator() if _living else None
    if iterator is None or iterator in _prepared_for:
        return iterator is not None
    _prepared_for.add(iterator)
    unpacked = {key for key, each in list(_living.items()) if each.changed_items() > _MOST_TAKEN}
    for each in list(_living.values()):
        each._for_workers = None
    if not unpacked:
        return True
    roots = {"dataset": iterator._dataset, "collate_fn": iterator._collate_fn}
    named = parts.sentinels(walk(roots))
    writer = SegmentWriter("packed")
    pending = []
    for key in unpacked & {id(behind(place.value)) for place in walk(roots)}:
        ordinary = _living[key]._thaw()
        # Without a packed copy, workers read the ordinary container.
        with contextlib.suppress(MostlyShared, LoaderscopeError):
            if len(ordinary):
                pending.append((_living[key], write(writer, ordinary, named)))
    storage = Storage(writer.seal())
    for each, contents in pending:
        each._for_workers = contents(storage)
    return True


def behind(value: Any) -> object:
    return value._objects if inspection.is_a(value, "loaderscope.fixes.columns", "PackedColumn") else value


def _as_json(encoder: json.JSONEncoder, value: Any) -> Any:
    """json's C code takes only a real list or dict, and asks here about anything else."""
    return value._current() if issubclass(type(value), ListStandIn | DictStandIn) else _usual_json(encoder, value)


def _before_fork() -> None:
    _forking.worker = False
    _forking.worker = _prepare_workers()


def _in_child() -> None:
    _thawing._at_fork_reinit()  # type: ignore[attr-defined]
    for each in list(_living.values()) if _forking.worker else ():
        if each._for_workers is not None:
            _left_behind.append(each._thawed)  # freeing it would write to all its pages
            each.adopt(each._for_workers)
            each._for_workers = None


_usual_json = json.JSONEncoder.default
json.JSONEncoder.default = _as_json  # type: ignore[assignment,method-assign]
os.register_at_fork(before=_before_fork, after_in_child=_in_child)
