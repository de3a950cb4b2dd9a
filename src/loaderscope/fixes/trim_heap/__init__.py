"""trim-heap: hand memory that was freed, but that glibc keeps, back to the kernel."""

from loaderscope.fixes.description import Description

DESCRIPTION = Description(
    name="trim-heap",
    title="Return freed memory",
    why="glibc keeps freed memory for itself until it is asked to give it back.",
    implementation="loaderscope.fixes.trim_heap.fix:TrimHeap",
    needs_workers=False,
    acts_between_peaks=True,
)
