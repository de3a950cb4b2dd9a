"""A user's container, written into shared memory."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Set
from typing import Any, NamedTuple

import numpy

from loaderscope.packed import encoding, key_index
from loaderscope.packed.encoding import Layout, Storage
from loaderscope.packed.segment import SegmentWriter

PACKABLE = (list, tuple, dict, collections.OrderedDict, collections.defaultdict, numpy.ndarray)


class Contents(NamedTuple):
    storage: Storage
    layouts: tuple[Layout, ...]
    form: Any
    """`list` or `tuple`, an empty dict of the original's kind, or an array's shape."""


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
