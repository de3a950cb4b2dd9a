"""bound-stream: read a Hugging Face Parquet stream a few megabytes at a time, in the same order."""

from loaderscope.fixes.description import Description, Exclusion

DESCRIPTION = Description(
    name="bound-stream",
    title="Stream Parquet in small pieces",
    why="Hugging Face streaming reads a whole Parquet file ahead in each worker.",
    implementation="loaderscope.fixes.bound_stream.fix:BoundStream",
    needs_workers=False,
    excludes=Exclusion(test=lambda loader: not loader.iterable, reason="This dataset is not a stream."),
)
