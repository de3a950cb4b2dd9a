"""Setting a worker process up: its greeting, its helper thread, and a last stack if it crashes."""

from __future__ import annotations

import multiprocessing
import multiprocessing.util
import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING

from loaderscope.adapters import pytorch
from loaderscope.census import inspection
from loaderscope.hook import channel, fetching, guard, helper
from loaderscope.model import spool
from loaderscope.model.marks import TICKET

if TYPE_CHECKING:
    from loaderscope.adapters.pytorch import WorkerInfo

_begun = False


def forget() -> None:
    global _begun
    _begun = False
    fetching.forget()


def is_worker_loop(frame: FrameType) -> bool:
    return (
        frame.f_code.co_name == pytorch.WORKER_LOOP
        and multiprocessing.parent_process() is not None
        and threading.current_thread() is threading.main_thread()
    )


@guard.guarded
def begin(info: WorkerInfo | None = None) -> None:
    global _begun
    if _begun:
        return
    _begun = guard.is_worker = True
    info = info or sys.modules["torch.utils.data"].get_worker_info()
    owner, loader, wants_digests = multiprocessing.current_process()._config.get(TICKET, (None, None, False))  # type: ignore[attr-defined]
    inspection.note_tracing()
    fetching.wants_digests = wants_digests
    helper.start(trainer=owner, loader=loader, worker=info.id)
    multiprocessing.util.Finalize(None, _say_goodbye, exitpriority=100)


@guard.guarded
def _say_goodbye() -> None:
    channel.send(spool.Goodbye(failed=False))
    helper.stop()
