"""Packing a pandas column of Python objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy
import pandas
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from loaderscope.adapters import pandas_tables
from loaderscope.fixes.pack_lists.repacking import Wrapper


class PackedDtype(ExtensionDtype):
    name = "packed"  # type: ignore[assignment,unused-ignore]
    type = str  # type: ignore[assignment,unused-ignore]
    """pandas offers `.str` by this."""

    def _get_common_dtype(self, dtypes: Any) -> Any:
        return numpy.dtype(object)

    @classmethod
    def construct_array_type(cls) -> Any:
        return PackedColumn


class PackedColumn(ExtensionArray, Wrapper):
    """A column over a packed array. What pandas derives from it holds an ordinary array of objects."""

    def __init__(self, objects: Any) -> None:
        self._objects = objects

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(pandas_tables.STRING_METHODS):
            raise AttributeError(name)
        return getattr(pandas.Series(numpy.array(self), dtype=object).array, name)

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
        self._objects[index] = numpy.asarray(value) if type(value) is PackedColumn else value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.array(self._objects, dtype) if copy else numpy.asarray(self._objects, dtype)

    def __eq__(self, other: Any) -> Any:
        return self._objects == other

    def map(self, mapper: Any, na_action: Any = None) -> Any:
        return pandas.Series(numpy.array(self), dtype=object).map(mapper, na_action).array

    def isna(self) -> Any:
        return pandas.isna(numpy.array(self))

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Any:  # type: ignore[override,unused-ignore]
        indices = numpy.asarray(indices, numpy.intp)
        if not allow_fill or (indices >= 0).all():
            return PackedColumn(self._objects[indices])
        return PackedColumn(pandas.api.extensions.take(numpy.asarray(self), indices, 0, True, fill_value))

    def copy(self) -> Any:
        return PackedColumn(self._objects.__copy__())
