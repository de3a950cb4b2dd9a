"""Packing a pandas column of Python objects."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy
import pandas
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from loaderscope.fixes.stand_ins import ArrayStandIn


class PackedDtype(ExtensionDtype):
    name = "packed"  # type: ignore[assignment,unused-ignore]
    type = object  # type: ignore[assignment,unused-ignore]

    @classmethod
    def construct_array_type(cls) -> Any:
        return PackedColumn


class PackedColumn(ExtensionArray):
    """A column over a packed array. What pandas derives from it holds an ordinary array of objects."""

    def __init__(self, objects: Any) -> None:
        self._objects = objects

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> PackedColumn:
        return cls(numpy.fromiter(scalars, object, len(scalars)))

    @classmethod
    def _from_factorized(cls, values: Any, original: Any) -> PackedColumn:
        return cls(values)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[PackedColumn]) -> PackedColumn:
        return cls(numpy.concatenate([numpy.asarray(part) for part in to_concat]))

    @property
    def dtype(self) -> Any:
        return PackedDtype()

    @property
    def nbytes(self) -> int:
        return 8 * len(self)

    def __len__(self) -> int:
        return len(self._objects)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | numpy.integer):
            return self._objects[index]
        if index is Ellipsis or (isinstance(index, slice) and index == slice(None)):
            return PackedColumn(self._objects)  # pandas takes such views all the time
        return PackedColumn(self._objects[pandas.api.indexers.check_array_indexer(self, index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._objects[index] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.array(self._objects, dtype) if copy else numpy.asarray(self._objects, dtype)

    def __eq__(self, other: Any) -> Any:
        return numpy.asarray(self) == other

    def isna(self) -> Any:
        return pandas.isna(numpy.asarray(self))

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Any:  # type: ignore[override,unused-ignore]
        indices = numpy.asarray(indices, numpy.intp)
        if not allow_fill or (indices >= 0).all():
            return PackedColumn(self._objects[indices])
        return PackedColumn(pandas.api.extensions.take(numpy.asarray(self), indices, 0, True, fill_value))

    def copy(self) -> Any:
        return PackedColumn(self._objects.__copy__())


def as_text(objects: Any) -> Any:
    """The column as Arrow strings, which keep `.str` working, or None when it holds anything but text."""
    if set(map(type, objects)) != {str} or importlib.util.find_spec("pyarrow") is None:
        return None
    try:
        return pandas.array(objects, dtype="string[pyarrow]")
    except UnicodeEncodeError:
        return None


def put(table: Any, name: Any, packed: Any) -> None:
    """Replace a DataFrame's column, or the values of a Series, in place."""
    values = PackedColumn(packed) if isinstance(packed, ArrayStandIn) else packed
    if isinstance(table, pandas.Series):
        table._update_inplace(pandas.Series(values, index=table.index, name=table.name, copy=False))  # type: ignore[operator,unused-ignore]
    else:
        table.isetitem(table.columns.get_loc(name), values)
