"""Which loaders the loop is waiting on, and how their workers ended."""

from __future__ import annotations

import sys
import traceback

from loaderscope.adapters import pytorch
from loaderscope.hook import exits, trainer
from loaderscope.model.probes import LoopStatus, ReadStatus


def answer(request: ReadStatus) -> LoopStatus:
    iterations = list(trainer.iterations)
    return LoopStatus(
        open=[each.number for each in iterations],
        waiting={
            each.number: since for each in iterations if (since := each.waiting_since) and _is_in_loader(each.thread)
        },
        codes=exits.report(),
    )


def _is_in_loader(thread: int) -> bool:
    """An iterator that failed to start lives on in its traceback, and seems to be starting still."""
    frame = sys._current_frames().get(thread)
    return frame is not None and any(
        pytorch.is_loader_file(each.f_code.co_filename) for each, _ in traceback.walk_stack(frame)
    )
