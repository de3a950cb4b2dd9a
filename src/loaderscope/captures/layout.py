"""How a capture lies in the run folder, and its limits. Standard library only, since the collector imports it."""

from __future__ import annotations

import os
import re
import time

from loaderscope.model.errors import UsageError
from loaderscope.model.words import GIB, MIB

CAPTURES = "captures"
ABOUT_FILE = "capture.json"
STACKS_FILE = "stacks.json"
MEMRAY_FILE = "memray.bin"
PAGE_FILE = "flamegraph.html"
NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")

SHORTEST = 0.1
LONGEST = 600.0
MOST_BYTES = 256 * MIB
MOST_STORED_BYTES = 2 * GIB
START_PATIENCE = 20.0
SUMMARY_PATIENCE = 120


def new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def check_seconds(seconds: float) -> None:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not SHORTEST <= seconds <= LONGEST:
        raise UsageError(f"A capture cannot last {seconds!r} seconds. Choose from {SHORTEST:g} to {LONGEST:g}.")
