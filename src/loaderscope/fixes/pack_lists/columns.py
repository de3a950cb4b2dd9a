"""Packing a pandas column of Python objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy
import pandas
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from loaderscope.adapters import pandas_tables
from loaderscope.fixes.pack_lists.repacking import Wrapper

_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge", "add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "rtruediv")


class PackedDtype(ExtensionDtype):
    name = "packed"  # type: ignore[assignment,unused-ignore]
    type = numpy.object_  # type: ignore[assignment,unused-ignore]
    """`select_dtypes` goes by this."""
    base = "string"
    """pandas offers `.str` by this."""

    def _get_common_dtype(self, dtypes: Any) -> Any:
        return numpy.dtype(object)

    @classmethod
    def construct_array_type(cls) -> Any:
        return PackedColumn


class PackedColumn(ExtensionArray, Wrapper):
    """A column over a packed array. What pandas derives from it holds an ordinary array of objects.

    pandas' defaults for a foreign array differ from what it does with objects, so an ordinary column does the work.
    """

    def __init__(self, objects: Any) -> None:
        self._objects = objects

    def _ordinary(self) -> pandas.Series[Any]:
        return pandas.Series(numpy.array(self), dtype=object)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(pandas_tables.STRING_METHODS):
            raise AttributeError(name)
        return getattr(self._ordinary().array, name)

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

    def map(self, mapper: Any, na_action: Any = None) -> Any:
        return self._ordinary().map(mapper, na_action).array

    def shift(self, periods: int = 1, fill_value: Any = None) -> Any:
        return _derived(self._ordinary().shift(periods, fill_value=fill_value))

    def _pad_or_backfill(self, *, method: str, copy: bool = True, **options: object) -> Any:
        filled = getattr(self._ordinary(), "ffill" if method in ("pad", "ffill") else "bfill")(**options)
        if not copy:
            self[:] = filled.to_numpy()
        return _derived(filled) if copy else self

    def _explode(self) -> Any:
        exploded = self._ordinary().explode()
        return exploded.to_numpy(copy=True), numpy.bincount(exploded.index, minlength=len(self))

    def _reduce(self, name: str, *, skipna: bool = True, keepdims: bool = False, **options: object) -> Any:
        result = getattr(self._ordinary(), name)(skipna=skipna, **options)
        return self._from_sequence([result]) if keepdims else result

    def _accumulate(self, name: str, *, skipna: bool = True, **options: object) -> Any:
        return _derived(getattr(self._ordinary(), name)(skipna=skipna, **options))

    def repeat(self, repeats: Any, axis: Any = None) -> Any:
        return _derived(self._ordinary().repeat(repeats))

    def isna(self) -> Any:
        return pandas.isna(numpy.array(self))

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Any:  # type: ignore[override,unused-ignore]
        indices = numpy.asarray(indices, numpy.intp)
        if not allow_fill or (indices >= 0).all():
            return PackedColumn(self._objects[indices])
        return PackedColumn(pandas.api.extensions.take(numpy.asarray(self), indices, 0, True, fill_value))

    def copy(self) -> Any:
        return PackedColumn(self._objects.__copy__())


def _derived(column: pandas.Series[Any]) -> PackedColumn:
    return PackedColumn(column.to_numpy(dtype=object, copy=True))


def _operator(name: str) -> Callable[[PackedColumn, object], object]:
    def method(self: PackedColumn, other: object) -> object:
        if isinstance(other, pandas.Series | pandas.DataFrame | pandas.Index):
            return NotImplemented
        other = numpy.array(other) if type(other) is PackedColumn else other
        return getattr(self._ordinary(), name)(other).to_numpy(copy=True)

    return method


for _name in _OPERATORS:
    setattr(PackedColumn, f"__{_name}__", _operator(f"__{_name}__"))
