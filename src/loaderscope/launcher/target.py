"""Checking that a pid is a job that this user can watch from outside."""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterator

from loaderscope.linux import identity, procfs, traits
from loaderscope.model import words
from loaderscope.model.errors import LoaderscopeError

_FIND = "`pgrep -af python` lists the candidates."


def job_of(pid: int) -> int:
    """The process to watch: `pid` itself, or its trainer if it is a worker."""
    if not procfs.available():
        raise LoaderscopeError("Attaching needs Linux's /proc. Start the job with `loaderscope run` instead.")
    status = traits.status(pid)
    if not status or identity.start_of(pid) is None:
        raise LoaderscopeError(
            f"There is no process {pid} on {os.uname().nodename}: it has ended, or runs on another node. {_FIND}"
        )
    pid, named = int(status["Tgid"]), f"Process {pid} ({status['Name']})"  # htop also lists threads
    owner = int(status["Uid"].split()[0])
    if traits.link(pid, "cwd") is None:
        if owner != os.geteuid():
            raise LoaderscopeError(
                f"{named} belongs to {_user(owner)}, so its memory is closed to you. Attach as that user."
            )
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


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"
