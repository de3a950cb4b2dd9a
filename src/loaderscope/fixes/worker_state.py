"""Carrying what a worker has changed, such as generators and counters, over to the worker that replaces it.

Both list what they hold, by path. Whatever differs is sent, but for a leak that can be forgotten.
"""

from __future__ import annotations

import collections
import contextlib
import hashlib
import io
import pickle
import random
import sys
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy
import torch

from loaderscope.census import inspection
from loaderscope.census.walker import Place, walk
from loaderscope.fixes import descriptors, reducers, shared_arrays
from loaderscope.fixes.forgetting import Forgetting, History
from loaderscope.fixes.references import put
from loaderscope.model import words

_MOST_SEARCHED = 20_000
_MOST_NEW_BYTES = words.MIB
_MOST_COMPARED_BYTES = 32 * words.MIB
_MOST_COMPARED_ITEMS = 100_000
_GENERATORS = (random.Random, numpy.random.RandomState, numpy.random.Generator, torch.Generator)
_VALUES = (str, bytes, int, float, complex, bool, type(None), range, tuple, frozenset)
_SETTABLE = ("attribute", "global", "cell")


class CannotCarry(Exception):
    """The message is the path of what a new worker would lack."""


class _Entry(NamedTuple):
    digest: bytes | None
    length: int
    is_unset: bool


class Inventory(NamedTuple):
    kinds: dict[str, str]
    """The type of each object that keeps its identity."""
    bindings: dict[str, _Entry]
    contents: dict[str, _Entry]
    descriptors: dict[int, str]
    global_generators: bytes


class _Binding(NamedTuple):
    path: str
    owner: str | None
    key: Any
    pickled: bytes


class Changes(NamedTuple):
    global_generators: tuple[Any, ...]
    bindings: list[_Binding]
    contents: dict[str, bytes]


class _Sink(io.BytesIO):
    most = 0

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self.most:
            raise OverflowError
        return super().write(data)


class _Pickler(pickle.Pickler):
    paths: Mapping[int, str]

    def persistent_id(self, value: object) -> str | None:
        return self.paths.get(id(value))


class _Unpickler(pickle.Unpickler):
    objects: Mapping[str, object]

    def persistent_load(self, path: str) -> object:
        return self.objects[path]


class State:
    """Everything under the dataset and the collate function, in this process."""

    def __init__(self, roots: dict[str, object]) -> None:
        self._bindings: dict[str, Place] = {}
        self._objects: dict[str, Any] = {}
        met: collections.Counter[str] = collections.Counter()
        self._places = list(walk(roots, most=_MOST_SEARCHED))
        for place in self._places:
            met[place.path] += 1
            path = place.path if met[place.path] == 1 else f"{place.path} ({met[place.path]})"
            if place.link in _SETTABLE and _can_be_set(place):
                self._bindings[path] = place
            if not place.alias and _keeps_identity(place.value):
                self._objects[path] = place.value
        self._paths = {id(value): path for path, value in self._objects.items()}

    def inventory(self) -> Inventory:
        return Inventory(
            {path: type(value).__qualname__ for path, value in self._objects.items()},
            {path: self._entry(place.value) for path, place in self._bindings.items()},
            {
                path: self._entry(held)
                for path, value in self._objects.items()
                if (held := _contents(value)) is not None
            },
            dict(descriptors.open_files()),
            pickle.dumps(_global_generators()),
        )

    def _entry(self, value: object) -> _Entry:
        pickled = _pickled(value, self._paths, _MOST_COMPARED_BYTES)
        digest = None if pickled is None else hashlib.sha1(pickled, usedforsecurity=False).digest()
        return _Entry(digest, inspection.length(value) or 0, value is None)

    def changes_since(self, fresh: Inventory, history: History) -> Changes:
        """What a new worker with this inventory needs, to go on as this one would."""
        shared = {
            path: value for path, value in self._objects.items() if fresh.kinds.get(path) == type(value).__qualname__
        }
        self._paths = {id(value): path for path, value in shared.items()}
        self._forgetting = Forgetting(self._places, history, self._has_drawn(fresh))
        contents = {}
        for path, value in shared.items():
            if path not in fresh.contents:
                self._require_forgettable(path, value)
            elif pickled := self._changed_contents(path, value, fresh.contents[path]):
                contents[path] = pickled
        return Changes(_global_generators(), self._changed_bindings(fresh), contents)

    def _has_drawn(self, fresh: Inventory) -> bool:
        owned = [(path, value) for path, value in self._objects.items() if issubclass(type(value), _GENERATORS)]
        has_moved = any(self._entry(_contents(value)) != fresh.contents.get(path) for path, value in owned)
        return has_moved or pickle.dumps(_global_generators()) != fresh.global_generators

    def _require_forgettable(self, path: str, value: Any) -> None:
        """For what is too large to compare, the code has to tell whether the worker writes to it."""
        is_private = inspection.container_type(value) is not None or _is_private_array(value)
        if is_private and self._forgetting.is_written(path) and not self._forgetting.is_safe(path, value, 0):
            raise CannotCarry(path)

    def _changed_contents(self, path: str, value: Any, theirs: _Entry) -> bytes | None:
        added = (inspection.length(value) or 0) - theirs.length
        has_grown = added > 0
        held = _contents(value)
        if held is not None and not has_grown and self._entry(held).digest == theirs.digest:
            return None
        most = _MOST_NEW_BYTES if has_grown else _MOST_COMPARED_BYTES
        pickled = None if held is None else _pickled(held, self._paths, most)
        if pickled is None and not (has_grown and self._can_forget(path, value, added)):
            raise CannotCarry(path)
        return pickled

    def _can_forget(self, path: str, value: Any, added: int) -> bool:
        is_running = hasattr(type(value), "__next__") or _holds_generator(value)
        return not is_running and self._forgetting.is_safe(path, value, added)

    def _changed_bindings(self, fresh: Inventory) -> list[_Binding]:
        opened = {number for number, path in descriptors.open_files() if fresh.descriptors.get(number) != path}
        changed = []
        remade = {}
        flagged = set()
        for path, place in self._bindings.items():
            owner = self._paths.get(id(place.parent))
            theirs = fresh.bindings.get(path)
            if place.link != "global" and owner is None and (place.link != "cell" or theirs is None):
                continue  # it travels inside its owner
            if theirs is not None and self._entry(place.value).digest == theirs.digest:
                if theirs.digest is None and hasattr(type(place.value), "__next__"):
                    raise CannotCarry(path)
                continue
            was_unset = theirs is None or theirs.is_unset
            if was_unset and type(place.value) is int and place.value in opened:
                raise CannotCarry(path)
            pickled = _pickled(place.value, self._paths, _MOST_NEW_BYTES)
            if pickled is not None:
                owner = place.parent["__name__"] if place.link == "global" else owner
                changed.append(_Binding(path, owner if place.link != "cell" else None, place.key, pickled))
                if type(place.value) is bool or (type(place.value) is int and was_unset):
                    flagged.add(id(place.parent))
            elif was_unset and self._can_forget(path, place.value, inspection.length(place.value) or 0):
                remade[id(place.parent)] = path  # made on first use, such as a connection or a cache
            else:
                raise CannotCarry(path)
        # A flag that says "already made" would stop the new worker from making it.
        for parent in flagged & remade.keys():
            raise CannotCarry(remade[parent])
        return changed

    def apply(self, changes: Changes) -> None:
        for binding in changes.bindings:
            value = self._unpickled(binding.pickled)
            if binding.path in self._bindings:
                put(self._bindings[binding.path], value)
            elif binding.owner in self._objects:
                put(Place(binding.path, value, self._objects[binding.owner], "attribute", binding.key), value)
            else:
                vars(sys.modules[str(binding.owner)])[binding.key] = value
        for path, pickled in changes.contents.items():
            _fill(self._objects[path], self._unpickled(pickled))
        python_state, numpy_state, torch_state = changes.global_generators
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)
        torch.set_rng_state(torch.from_numpy(torch_state))

    def _unpickled(self, pickled: bytes) -> Any:
        unpickler = _Unpickler(io.BytesIO(pickled))
        unpickler.objects = self._objects
        return unpickler.load()


def _global_generators() -> tuple[Any, ...]:
    return random.getstate(), numpy.random.get_state(), torch.get_rng_state().numpy()


def _is_private_array(value: Any) -> bool:
    if type(value) is torch.Tensor:
        return not value.is_shared()
    if type(value) is not numpy.ndarray:
        return False
    owner: Any = value.base if type(value.base) is numpy.ndarray else value
    return owner.base is None or type(owner.base) is bytes or shared_arrays.is_shared(value)


def _pickled(value: object, paths: Mapping[int, str], most: int) -> bytes | None:
    sink = _Sink()
    sink.most = most
    pickler = _Pickler(sink, 4)
    pickler.paths = paths
    pickler.dispatch_table = reducers.by_type()
    with contextlib.suppress(Exception):  # too large, or the user's class refuses in its own way
        pickler.dump(value)
        return sink.getvalue()
    return None


def _can_be_set(place: Place) -> bool:
    return place.key != "__class__" and type(place.parent) not in (types.MethodType, staticmethod, classmethod)


def _keeps_identity(value: object) -> bool:
    """An iterator has no state that could be set in place, so it is sent as a value. A file is opened again."""
    if issubclass(type(value), io.IOBase):
        return True
    return not issubclass(type(value), (*_VALUES, numpy.generic)) and not hasattr(type(value), "__next__")


def _holds_generator(value: object) -> bool:
    sampled = [entry[-1] for entry in inspection.sample(value, 8)] if inspection.length(value) else []
    return any(issubclass(type(place.value), _GENERATORS) for place in walk({"a": value, "b": sampled}, most=2000))


def _contents(value: Any) -> Any:
    """The state of an object that can be changed in place. None for any other, and for one too large to compare."""
    kind = type(value)
    if kind is numpy.random.Generator:
        return value.bit_generator.state, value.bit_generator.seed_seq.n_children_spawned
    if issubclass(kind, random.Random) and kind is not random.SystemRandom:
        return value.getstate()
    if kind is numpy.random.RandomState:
        return value.get_state(legacy=False)
    if kind is torch.Generator:
        return value.get_state().numpy()
    if kind is torch.Tensor and value.is_cpu and not value.is_shared():
        with contextlib.suppress(TypeError, RuntimeError):  # NumPy has no such dtype or layout
            return _array_contents(value.detach().numpy())
    if kind is numpy.ndarray:
        return _array_contents(value) if _is_private_array(value) else None
    base = inspection.container_type(value)
    if base is None or base.__len__(value) > _MOST_COMPARED_ITEMS:
        return None
    return list(value.items()) if base is dict else list(base.__iter__(value))


def _array_contents(array: Any) -> Any:
    is_comparable = array.flags.writeable and array.nbytes < _MOST_COMPARED_BYTES / 2
    return array.view() if is_comparable and (not array.dtype.hasobject or array.size < _MOST_COMPARED_ITEMS) else None


def _fill(value: Any, contents: Any) -> None:
    kind = type(value)
    if kind is numpy.random.Generator:
        value.bit_generator.state, spawned = contents
        if missing := spawned - value.bit_generator.seed_seq.n_children_spawned:
            value.bit_generator.seed_seq.spawn(missing)
    elif issubclass(kind, random.Random):
        value.setstate(contents)
    elif kind is numpy.random.RandomState:
        value.set_state(contents)
    elif kind is torch.Generator:
        value.set_state(torch.from_numpy(contents))
    elif kind is torch.Tensor:
        value.detach().numpy()[...] = contents
    elif kind is numpy.ndarray:
        value[...] = contents
    else:
        value.clear()
        if issubclass(kind, dict):
            for key, item in contents:
                value[key] = item
        elif issubclass(kind, set):
            value.update(contents)
        else:
            value.extend(contents)
