"""Applying bound-stream.

`datasets` scans each file with pyarrow.dataset, which reads the whole file ahead of its consumer. This puts another
reader in the place of a private function, so it runs only on versions that it was tested with.
"""

from __future__ import annotations

from loaderscope.adapters import hf_datasets
from loaderscope.census import inspection
from loaderscope.census.walker import walk
from loaderscope.fixes.base import Change, Fix, NotApplicable
from loaderscope.fixes.bound_stream.reader import BoundedReader
from loaderscope.model import words


class BoundStream(Fix):
    def examine(self) -> None:
        streams = [
            place for place in walk(self.target.roots) if inspection.is_a(place.value, "datasets", "IterableDataset")
        ]
        if not streams:
            raise NotApplicable("The dataset is not a Hugging Face stream.")
        if not hf_datasets.is_known_version():
            raise NotApplicable(
                f"This replaces a private part of datasets {words.listing(hf_datasets.KNOWN_VERSIONS, 9)}, and the job "
                f"has {hf_datasets.version()}. Try dataset.reshard() if your version has it; it can change the order."
            )
        sources = [source for place in streams for source in hf_datasets.table_sources(place.value)]
        self.sources = [source for source in sources if source.parquet_builder is not None]
        if any(isinstance(source.reader, BoundedReader) for source in sources) and not self.sources:
            raise NotApplicable("The stream is already read in small pieces.")
        if not self.sources:
            raise NotApplicable(
                "The stream does not read Parquet. If it is shuffled, try shuffle(max_buffer_input_shards=1)."
            )
        if any(source.parquet_builder.config.fragment_scan_options for source in self.sources):
            raise NotApplicable("The stream has its own fragment_scan_options, which this would override.")

    def apply(self) -> Change:
        for source in self.sources:
            if (builder := source.parquet_builder) is not None:  # a source may be reached twice
                source.read_with(BoundedReader(builder))
        return Change(["Parquet files are now read a row group or less at a time, in the same order."])
