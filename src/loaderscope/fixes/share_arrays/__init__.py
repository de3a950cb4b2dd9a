"""share-arrays: stop spawned workers from each getting a copy of the dataset's arrays and memmaps."""

from loaderscope.fixes.description import Description, Exclusion

DESCRIPTION = Description(
    name="share-arrays",
    title="Share arrays with workers",
    why="Spawned workers each get a copy of every NumPy array, unless it lies in shared memory.",
    implementation="loaderscope.fixes.share_arrays.fix:ShareArrays",
    excludes=Exclusion(
        test=lambda loader: loader.start_method == "fork",
        reason="These workers are forked, so they share the trainer's arrays already.",
    ),
)
