"""Watching this very process, as `loaderscope.watch()` does."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from loaderscope import records
from loaderscope.collector import jobs, spool
from loaderscope.collector.launch import Recording
from loaderscope.collector.recorder import disk_cap
from loaderscope.errors import LoaderscopeError
from loaderscope.hook import channel, patches, trainer
from loaderscope.hook.site import _loaderscope_boot
from loaderscope.store import creation

_own: tuple[int, Recording] | None = None


def start(out: str | os.PathLike[str] | None, memory_limit: int | None) -> Path:
    """Returns the run folder. A process that is watched already, or whose parent is, stays in that run."""
    global _own
    current = os.environ.get(records.SPOOL_VARIABLE, "")
    node = spool.node_of(current) if current else None
    is_mine = _own is not None and _own[0] == os.getpid()
    if node is not None and (
        not is_mine or out is None or Path(out).expanduser().resolve() == node.parent.parent.resolve()
    ):
        _arm(current)
        return node.parent.parent
    disk_cap()
    command = [sys.executable, *sys.orig_argv[1:]]
    job = jobs.job_name(command, os.environ, joins=out is not None)
    node = creation.create_node(out, command, mode="watch", environment=os.environ, directory=os.getcwd(), job=job)
    stop()
    recording = Recording(node)
    try:
        recording.start(os.getpid(), mode="watch", memory_limit=memory_limit)
    except OSError as error:
        recording.finish(None)
        raise LoaderscopeError(
            f"Cannot start the collector: {error.strerror}. Free some memory or processes."
        ) from error
    recording.release()
    _own = (os.getpid(), recording)
    os.environ[records.SPOOL_VARIABLE] = recording.spool
    _arm(recording.spool)
    return node.parent.parent


def _arm(folder: str) -> None:
    _loaderscope_boot.arm(folder)
    patches.travel_with_processes(folder)


def stop(run: Path | None = None) -> None:
    """End the recording that this process started, if it is of `run`. The job goes on."""
    global _own
    if (
        _own is not None
        and _own[0] == os.getpid()
        and (run is None or run.resolve() == _own[1].node.parent.parent.resolve())
    ):
        recording, _own = _own[1], None
        for iteration in list(trainer.iterations):
            iteration.report_the_rest()
        channel.flush()
        patches.uninstall()
        os.environ.pop(records.SPOOL_VARIABLE, None)
        recording.finish(None)
