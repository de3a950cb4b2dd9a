"""Checking that a pid is a job that this user can watch from outside."""

from __future__ import annotations

import os
from collections.abc import Iterator

import psutil

from loaderscope.linux import identity, procfs, traits
from loaderscope.model import words
from loaderscope.model.errors import LoaderscopeError

_FIND = "`pgrep -af python` lists the candidates."


def job_of(pid: int) -> int:
    """The process to watch: `pid` itself, or its trainer if it is a worker."""
    if not procfs.available():
        raise LoaderscopeError("Attaching needs Linux's /proc. Start the job with `loaderscope run` instead.")
    status = procfs.status(pid)
    if status is None or identity.start_of(pid) is None:
        raise LoaderscopeError(
            f"There is no process {pid} on {os.uname().nodename}: it has ended, or runs on another node. {_FIND}"
        )
    pid = status.process  # htop also lists threads
    named = f"Process {pid} ({status.name})"
    if procfs.link(pid, "cwd") is None:
        if status.user != os.geteuid():
            owner = psutil.Process(pid).username()
            raise LoaderscopeError(f"{named} belongs to {owner}, so its memory is closed to you. Attach as that user.")
        raise LoaderscopeError(
            f"The kernel does not let you inspect {named.lower()}. Attach from inside its container."
        )
    if not traits.is_python(pid):
        below = [str(each) for each in _pythons_below(pid) if each != os.getpid()]
        advice = f"Attach to the Python below it: {words.listing(below)}." if below else _FIND
        raise LoaderscopeError(f"{named} is not Python. {advice}")
    return traits.trainer_of(pid) if traits.is_worker(pid) else pid


def _pythons_below(pid: int) -> Iterator[int]:
    for child in procfs.children(pid):
        yield from [child] if traits.is_python(child) else _pythons_below(child)
