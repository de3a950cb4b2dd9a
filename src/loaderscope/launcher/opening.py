"""Finding a place to record a job that is about to run. The job runs whether or not there is one."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from loaderscope.launcher import jobs
from loaderscope.launcher.recording import Recording
from loaderscope.linux import procfs
from loaderscope.linux.stderr import say
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.events import Mode
from loaderscope.store import creation, home

NO_SPOOL = "/proc/loaderscope-unwatched"
"""Stands for the spool of a job that runs unwatched and has been told so. No such folder can exist."""


def open_recording(out: str | os.PathLike[str] | None, command: Sequence[str], *, mode: Mode) -> Recording:
    """In `out`, or else where runs go by default. It says so if that is not quite what was asked."""
    if not procfs.available():
        raise LoaderscopeError("Recording needs Linux's /proc.")
    remark = None
    try:
        node = _create_node(out, command, mode)
        if out is not None and (run := node.parent.parent) != home.absolute(out):
            remark = f"{run.parent} is not empty, so this attempt is recorded in {run}."
    except LoaderscopeError as error:
        if out is None:
            raise
        try:
            node = _create_node(None, command, mode)
        except LoaderscopeError:
            raise error from None
        remark = f"{error} This run is recorded in {node.parent.parent}."
    try:
        recording = Recording(node)
    except LoaderscopeError:
        creation.remove_node(node)
        raise
    if remark:
        say(remark)
    return recording


def _create_node(out: str | os.PathLike[str] | None, command: Sequence[str], mode: Mode) -> Path:
    try:
        directory = os.getcwd()
    except OSError:  # deleted
        directory = ""
    job = jobs.job_name(command, os.environ, joins=out is not None)
    return creation.create_node(out, command, mode=mode, environment=os.environ, directory=directory, job=job)


def discard(recording: Recording) -> None:
    """Leave nothing of a recording that never began."""
    recording.release()
    shutil.rmtree(recording.spool, ignore_errors=True)
    creation.remove_node(recording.node)


def unwatched_warning(error: Exception) -> str:
    reason = str(error) if isinstance(error, LoaderscopeError) else f"The recording could not start: {error!r}."
    return f"the job runs unwatched. {reason}"
