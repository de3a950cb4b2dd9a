"""One module for each request that the collector handles itself. `entries.HANDLERS` lists them."""

from __future__ import annotations

import importlib
from types import ModuleType

from loaderscope.model import entries


def find(action: str) -> ModuleType | None:
    """Imported when first asked for, which keeps an idle collector small."""
    return importlib.import_module(entries.HANDLERS[action]) if action in entries.HANDLERS else None
