"""pack-lists: move large containers of Python objects into shared memory, where reading does not copy them."""

from loaderscope.fixes.description import Description

DESCRIPTION = Description(
    name="pack-lists",
    title="Convert lists to arrays",
    why="Reading a Python object makes a worker copy its page; one packed buffer stays shared.",
    implementation="loaderscope.fixes.pack_lists.fix:PackLists",
    argument="containers",
    example="dataset.annotations",
    needs_workers=False,
)
