"""Reading Parquet files a row group or less at a time."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from loaderscope.adapters import hf_datasets
from loaderscope.fixes.base import warn
from loaderscope.model import words

_TABLE_BYTES = 2 * words.MIB


class BoundedReader:
    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def __call__(self, files: list[str], row_groups_list: list[Any] | None = None) -> Iterator[tuple[Any, Any]]:
        """Yields the very tables that `datasets` would, since a checkpoint counts in them."""
        import pyarrow

        config = self.builder.config
        # A bad file has to show here, and a filtered table's length is not known before it is read.
        can_wait = config.filters is None and config.on_bad_files == "error"
        is_lazy = can_wait and hf_datasets.is_read_in_chunks(sys._getframe(1))
        for number, (path, groups) in enumerate(zip(files, row_groups_list or [None] * len(files), strict=True)):
            try:
                with hf_datasets.open_parquet(path) as file:
                    for position, table in enumerate(self._tables(file, groups, is_lazy)):
                        yield hf_datasets.table_key(number, position), table
            except (pyarrow.ArrowInvalid, ValueError) as error:
                if config.on_bad_files == "error":
                    raise
                if config.on_bad_files == "warn":
                    warn("bound-stream", f"Skipping the bad file {path}: {error}")

    def _tables(self, file: Any, groups: Any, is_lazy: bool) -> Iterator[Any]:
        import pyarrow.dataset
        import pyarrow.parquet

        config = self.builder.config
        condition = config.filters
        if isinstance(condition, list):
            condition = pyarrow.parquet.filters_to_expression(condition)
        reader = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=words.MIB)
        groups = range(reader.num_row_groups) if groups is None else groups
        if not groups:
            return
        rows = config.batch_size or reader.metadata.row_group(groups[0]).num_rows
        columns = config.columns
        if condition is not None:
            # Row groups whose statistics rule out a match are not read at all.
            fragment = pyarrow.dataset.ParquetFileFormat().make_fragment(file)
            possible = {group.id for group in fragment.subset(condition).row_groups}
            groups = [group for group in groups if group in possible]
            columns = columns and _with_filter_columns(columns, condition, reader.schema_arrow)

        def read(group: int, count: int) -> Iterator[Any]:
            for batch in reader.iter_batches(count, [group], columns, use_threads=False):
                table = pyarrow.Table.from_batches([batch])
                table = table if condition is None else table.filter(condition)
                table = table if config.columns is None else table.select(config.columns)
                yield hf_datasets.with_features(self.builder, table)

        for group in groups:
            size = reader.metadata.row_group(group)
            if is_lazy and 0 < size.num_rows <= rows:
                yield _LazyTable(functools.partial(read, group), size.num_rows, size.total_byte_size)
            else:
                yield from read(group, rows)


class _LazyTable:
    """A row group that is read only as its chunks are asked for."""

    def __init__(self, read: Callable[[int], Iterator[Any]], rows: int, size: int) -> None:
        self._read = read
        self._rows = rows
        self._rows_at_once = _TABLE_BYTES * rows // max(1, size)

    def __len__(self) -> int:
        return self._rows

    def to_reader(self, max_chunksize: int) -> Iterator[Any]:
        for table in self._read(max(1, self._rows_at_once // max_chunksize) * max_chunksize):
            yield from table.to_reader(max_chunksize=max_chunksize)


def _with_filter_columns(columns: list[str], condition: Any, schema: Any) -> list[str] | None:
    """An expression does not list the columns that it uses, so they are guessed from its text, and then checked."""
    import pyarrow

    wanted = [name for name in schema.names if name in columns or name in str(condition)]
    try:
        schema.empty_table().select(wanted).filter(condition)
    except pyarrow.ArrowInvalid:
        return None
    return wanted
