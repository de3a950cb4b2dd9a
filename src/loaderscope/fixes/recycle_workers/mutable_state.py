"""Reading the state of a generator, array or container, and setting it again in place."""

from __future__ import annotations

import contextlib
import random
import threading
from typing import Any

import numpy
import torch

from loaderscope.census import inspection
from loaderscope.fixes.share_arrays import shared_arrays
from loaderscope.model import words

MOST_BYTES = 32 * words.MIB
MOST_ITEMS = 100_000


def is_private_array(value: Any) -> bool:
    if type(value) is torch.Tensor:
        return not value.is_shared()
    if type(value) is not numpy.ndarray:
        return False
    owner: Any = value.base if type(value.base) is numpy.ndarray else value
    return owner.base is None or type(owner.base) is bytes or shared_arrays.is_shared(value)


def read(value: Any) -> Any:
    """The state of an object that can be changed in place. None for any other, and for one too large to send."""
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
        return _array_contents(value) if is_private_array(value) else None
    if issubclass(kind, threading.local):
        return dict(vars(value))
    base = inspection.container_type(value)
    if base is None or base.__len__(value) > MOST_ITEMS:
        return None
    return list(value.items()) if base is dict else list(base.__iter__(value))


def _array_contents(array: Any) -> Any:
    is_comparable = array.flags.writeable and array.nbytes < MOST_BYTES / 2
    return array.view() if is_comparable and (not array.dtype.hasobject or array.size < MOST_ITEMS) else None


def fill(value: Any, contents: Any) -> None:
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
    elif issubclass(kind, threading.local):
        vars(value).clear()
        vars(value).update(contents)
    else:
        value.clear()
        if issubclass(kind, dict):
            for key, item in contents:
                value[key] = item
        elif issubclass(kind, set):
            value.update(contents)
        else:
            value.extend(contents)
