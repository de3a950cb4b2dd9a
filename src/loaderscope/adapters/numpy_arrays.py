"""What loaderscope knows of the inside of NumPy's arrays."""

from __future__ import annotations

import mmap
from typing import Any


def mapping_of(memmap: Any) -> mmap.mmap | None:
    mapping: mmap.mmap | None = memmap._mmap
    return mapping
