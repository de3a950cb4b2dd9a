"""How a capture lies in the run folder, and its limits. Standard library only, since the collector imports it."""

from __future__ import annotations

import os
import re
import time

from loaderscope.model.errors import UsageError
from loaderscope.model.words import GIB, MIB
from loaderscope.store.shapes import flag, many, moment, number, one_of, optional, record, text, whole

CAPTURES = "captures"
ABOUT_FILE = "capture.json"
STACKS_FILE = "stacks.json"
MEMRAY_FILE = "memray.bin"
PAGE_FILE = "flamegraph.html"
VIEWS = ("held", "peak")
NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")

SHORTEST = 0.1
LONGEST = 600.0
MOST_BYTES = 256 * MIB
MOST_STORED_BYTES = 2 * GIB
START_PATIENCE = 20.0
SUMMARY_PATIENCE = 120

MEASURES = ("private", "anonymous", "cache", "malloc_used", "malloc_free", "arrow_pool", "python_blocks")
ABOUT = record(
    format=whole,
    process=whole,
    started=moment,
    asked_seconds=number,
    seconds=optional(number),
    ended=optional(text),
    batches=optional(whole),
    native=flag,
    python_allocators=flag,
    samples=many(record(seconds=number, **dict.fromkeys(MEASURES, optional(number)))),
)
_VIEW = record(
    bytes=whole,
    stacks=many(record(bytes=whole, allocations=whole, frames=many(whole))),
    lines=many(record(bytes=whole, allocations=whole, frame=whole)),
)
STACKS = record(
    allocator=one_of("pymalloc", "pymalloc debug", "mimalloc", "mimalloc debug", "malloc", "unknown"),
    allocations=whole,
    frames=many(record(function=text, file=text, line=optional(whole), user=flag, source=text)),
    held=_VIEW,
    peak=_VIEW,
    curve=many(record(seconds=number, rss=whole, heap=whole)),
)


def new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def check_seconds(seconds: float) -> None:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not SHORTEST <= seconds <= LONGEST:
        raise UsageError(f"A capture cannot last {seconds!r} seconds. Choose from {SHORTEST:g} to {LONGEST:g}.")
