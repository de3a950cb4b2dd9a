"""Carrying a worker's random state over to the worker that replaces it."""

from __future__ import annotations

import pickle
import random
from typing import Any

import numpy
import torch

from loaderscope.census.walker import walk
from loaderscope.fixes.references import put

_MOST_SEARCHED = 20_000
_GENERATORS = (random.Random, numpy.random.RandomState, numpy.random.Generator, torch.Generator)


def capture(roots: dict[str, object]) -> bytes:
    """The global generators, and those that the dataset or the collate function own."""
    owned = {
        place.path: (type(place.value), _state(place.value))
        for place in walk(roots, most=_MOST_SEARCHED)
        if type(place.value) in _GENERATORS and not place.alias
    }
    return pickle.dumps((random.getstate(), numpy.random.get_state(), _state(torch.default_generator), owned))


def restore(roots: dict[str, object], captured: bytes) -> None:
    python_state, numpy_state, torch_state, owned = pickle.loads(captured)
    random.setstate(python_state)
    numpy.random.set_state(numpy_state)
    _set_state(torch.default_generator, torch_state)
    for place in list(walk(roots, most=_MOST_SEARCHED)):
        if place.path in owned:
            kind, state = owned.pop(place.path)
            if type(place.value) is kind:
                _set_state(place.value, state)
            elif place.value is None:  # made on first use, which the new worker has not come to
                put(place, _made_from(kind, state))


def _made_from(kind: Any, state: Any) -> Any:
    needs_bits = kind is numpy.random.Generator
    generator = kind(getattr(numpy.random, state["bit_generator"])()) if needs_bits else kind()
    _set_state(generator, state)
    return generator


def _state(generator: Any) -> Any:
    if isinstance(generator, numpy.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy()
    return generator.get_state(legacy=False)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, numpy.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(torch.from_numpy(state) if isinstance(generator, torch.Generator) else state)
