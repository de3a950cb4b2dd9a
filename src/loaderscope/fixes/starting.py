"""Telling when a DataLoader is starting its workers."""

from __future__ import annotations

import sys
import types
from multiprocessing.process import BaseProcess
from typing import Any

_LOADER_MODULES = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader")


def iterator() -> Any:
    """The DataLoader's iterator on whose behalf this thread starts a process. None under any other launcher."""
    frame: types.FrameType | None = sys._getframe()
    is_starting = False
    while frame is not None and frame.f_globals.get("__name__") not in _LOADER_MODULES:
        is_starting |= frame.f_code is BaseProcess.start.__code__
        frame = frame.f_back
    owner = frame.f_locals.get("self") if frame is not None and is_starting else None
    return owner if hasattr(owner, "_index_queues") else None
