"""drop-cache: keep the page cache of the dataset's files small, for schedulers that charge it to the job."""

from loaderscope.fixes.description import Description

DESCRIPTION = Description(
    name="drop-cache",
    title="Drop the page cache",
    why="Files stay cached after they are read, and some schedulers charge that to the job.",
    implementation="loaderscope.fixes.drop_cache.fix:DropCache",
    needs_workers=False,
    only_by_name="drop-cache evicts other jobs' cached files too, so it is tried only if you name it.",
    drops_page_cache=True,
)
