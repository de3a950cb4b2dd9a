"""bound-stream: read a Hugging Face Parquet stream a few megabytes at a time, in the same order.

`datasets` scans each file with pyarrow.dataset, which reads the whole file ahead of its consumer. This puts another
reader in the place of a private function, so it runs only on versions that it was tested with.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from loaderscope.census import inspection
from loaderscope.census.walker import walk
from loaderscope.fixes.base import Change, Fix, NotApplicable, warn
from loaderscope.model import words

KNOWN_VERSIONS = ("5.2",)
_PARQUET = "datasets.packaged_modules.parquet.parquet"
_TABLE_BYTES = 2 * words.MIB


class BoundStream(Fix):
    def examine(self) -> None:
        streams = [
            place for place in walk(self.target.roots) if inspection.is_a(place.value, "datasets", "IterableDataset")
        ]
        if not streams:
            raise NotApplicable("The dataset is not a Hugging Face stream.")
        version = sys.modules["datasets"].__version__
        if ".".join(version.split(".")[:2]) not in KNOWN_VERSIONS:
            raise NotApplicable(
                f"This replaces a private part of datasets {words.listing(KNOWN_VERSIONS, 9)}, and the job has "
                f"{version}. Try dataset.reshard() if your version has it; it can change the order."
            )
        sources = [source for place in streams for source in _sources(place.value)]
        self.sources = [source for source in sources if _builder(source.generate_tables_fn) is not None]
        if any(isinstance(source.generate_tables_fn, _BoundedReader) for source in sources) and not self.sources:
            raise NotApplicable("The stream is already read in small pieces.")
        if not self.sources:
            raise NotApplicable(
                "The stream does not read Parquet. If it is shuffled, try shuffle(max_buffer_input_shards=1)."
            )
        if any(_builder(source.generate_tables_fn).config.fragment_scan_options for source in self.sources):
            raise NotApplicable("The stream has its own fragment_scan_options, which this would override.")

    def apply(self) -> Change:
        for source in self.sources:
            if (builder := _builder(source.generate_tables_fn)) is not None:  # a source may be reached twice
                source.generate_tables_fn = _BoundedReader(builder)
        return Change(["Parquet files are now read a row group or less at a time, in the same order."])


def _sources(stream: Any) -> Iterator[Any]:
    """The readers at the bottom of a chain of maps, filters, shuffles and interleavings."""
    for name, held in inspection.attributes(stream):
        if name == "generate_tables_fn":
            yield stream
        elif "ex_iterable" in name:
            for inner in held if isinstance(held, list) else [held]:
                yield from _sources(inner)


def _builder(function: Any) -> Any:
    parquet = getattr(sys.modules.get(_PARQUET), "Parquet", None)
    is_parquet = parquet is not None and inspect.ismethod(function) and function.__func__ is parquet._generate_tables
    return function.__self__ if is_parquet else None


class _BoundedReader:
    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def __call__(self, files: list[str], row_groups_list: list[Any] | None = None) -> Iterator[tuple[Any, Any]]:
        """Yields the very tables that `datasets` would, since a checkpoint counts in them."""
        import pyarrow

        module = sys.modules[_PARQUET]
        config = self.builder.config
        # A bad file has to show here, and a filtered table's length is not known before it is read.
        is_lazy = config.filters is None and config.on_bad_files == "error" and _is_read_in_chunks(sys._getframe(1))
        for number, (path, groups) in enumerate(zip(files, row_groups_list or [None] * len(files), strict=True)):
            try:
                # For streaming, `datasets` gives this module an `open` that knows remote files and the user's token.
                with getattr(module, "open", open)(path, "rb") as file:
                    for position, table in enumerate(self._tables(file, groups, is_lazy)):
                        yield module.Key(number, position), table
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
                yield self.builder._cast_table(table if config.columns is None else table.select(config.columns))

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


def _is_read_in_chunks(caller: Any) -> bool:
    """Whether the tables go straight to code that asks only for their length and their chunks."""
    module = sys.modules["datasets.iterable_dataset"]
    if caller.f_code is module.ArrowExamplesIterable.__iter__.__code__:
        return True
    consumer = caller.f_back
    if consumer is None or consumer.f_code is not module.RebatchedArrowExamplesIterable._iter_arrow.__code__:
        return False
    return bool((consumer.f_locals["self"].batch_size or 0) > 0)


def _with_filter_columns(columns: list[str], condition: Any, schema: Any) -> list[str] | None:
    """An expression does not list the columns that it uses, so they are guessed from its text, and then checked."""
    import pyarrow

    wanted = [name for name in schema.names if name in columns or name in str(condition)]
    try:
        schema.empty_table().select(wanted).filter(condition)
    except pyarrow.ArrowInvalid:
        return None
    return wanted
