"""reopen-files: give each worker its own position in every file that the dataset has open."""

from loaderscope.fixes.description import Description

DESCRIPTION = Description(
    name="reopen-files",
    title="Reopen files per worker",
    why="Workers that share one open file move each other's position in it, and read the wrong bytes.",
    implementation="loaderscope.fixes.reopen_files.fix:ReopenFiles",
    unshares_files=True,
)
