"""Whether a new worker would give the same batches without something that is too large to hand over to it."""

from __future__ import annotations

import collections
import inspect
import numbers
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from loaderscope.census import bytecode, inspection, usage
from loaderscope.census.walker import Place, walk

_ADDING = ("append", "appendleft", "extend", "add", "update", "insert")
_READING = ("read", "readinto", "readline", "next", "load")
_DRAWING = re.compile("rand|bernoulli|dropout|multinomial|normal|poisson|uniform", re.IGNORECASE)
_LOOKING_UP = ("get", "setdefault")


class History(NamedTuple):
    """What the worker that is to be replaced has done."""

    samples: int
    may_repeat: bool
    """It may be asked for one sample twice."""


class Forgetting:
    def __init__(self, places: Iterable[Place], history: History, has_drawn: bool) -> None:
        self._history = history
        self._has_drawn = has_drawn
        self._uses: dict[str, list[bytecode.Use]] = collections.defaultdict(list)
        codes = usage.loading_codes(places)
        self._words = usage.words_in(codes)
        for use in bytecode.uses(codes):
            if not use.is_local:
                self._uses[use.name].append(use)

    def mentions(self, name: str) -> bool:
        return name in self._words

    def reads_without_seeking(self, path: str) -> bool:
        """Whether loading goes on from wherever it left this file."""
        return not self.mentions("seek") and any(use.detail in _READING for use in self._uses[_name(path)])

    def _is_written(self, path: str) -> bool:
        return any(map(_adds, self._uses[_name(path)]))

    def is_safe(self, path: str, value: Any, added: int) -> bool:
        """It is for a container that is only added to, and for a cache that would be filled with the same again."""
        base = inspection.container_type(value)
        if base is None:
            is_array = inspection.is_a(value, "numpy", "ndarray") or inspection.is_a(value, "torch", "Tensor")
            return not (is_array and (self._has_drawn or self._is_written(path)))
        reads = [use for use in self._uses[_name(path)] if not _adds(use)]
        if not reads:
            return True
        if base is not dict or not all(map(_looks_up, reads)):
            return False
        counts = any(isinstance(entry[-1], numbers.Number) for entry in inspection.sample(value, 8))
        return self._is_never_asked_again(added) or not (counts or self._has_drawn)

    def can_call_again(self, function: Callable[..., object], calls: int) -> bool:
        """Whether a cached function that has run this often would give the same results again."""
        return self._is_never_asked_again(calls) or not (self._has_drawn and _may_draw(function))

    def _is_never_asked_again(self, entries: int) -> bool:
        return entries >= self._history.samples and not self._history.may_repeat


def _may_draw(function: Callable[..., object]) -> bool:
    """A method may reach a transform through `self`, and what a callable object does cannot be read."""
    places = list(walk({"function": function}, most=2000))
    codes = usage.codes(places) + usage.codes(walk({"function": inspect.unwrap(function)}, most=1))
    calls_an_object = any(callable(place.value) and not _is_function_or_class(place.value) for place in places)
    is_method = any("self" in code.co_varnames for code in codes)
    return calls_an_object or is_method or any(map(_DRAWING.search, usage.words_in(codes)))


def _is_function_or_class(value: object) -> bool:
    return inspect.isroutine(value) or inspect.isclass(value)


def _name(path: str) -> str:
    return re.sub(r"\[.*?\]| \(.*\)", "", path).rpartition(".")[2]


def _adds(use: bytecode.Use) -> bool:
    return use.how == "store" or (use.how == "member" and use.detail in _ADDING)


def _looks_up(use: bytecode.Use) -> bool:
    return use.how in ("item", "contains") or (use.how == "member" and use.detail in _LOOKING_UP)
