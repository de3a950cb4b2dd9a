"""A trial's throwaway folder on its node: its socket, its temporary files and its overlay. None of it is kept."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

from loaderscope.linux import mounts, procfs
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.trial_terms import Terms
from loaderscope.store import files

_PREFIX = "loaderscope-trial-"
_TERMS = "terms.json"
_LONGEST_PARENT = 40  # multiprocessing makes sockets below it, and their paths hold 107 bytes
MEMORY = "memory"
STACKS = "stacks"
STACK_SIGNAL = getattr(signal, "SIGRTMAX", 0) - 2
"""Makes a process of a pass write its stack to the file STACKS."""


def create() -> str:
    for parent in sorted(_parents(), key=mounts.is_in_memory):
        with contextlib.suppress(OSError):
            work = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
            os.mkdir(os.path.join(work, "tmp"))
            os.mkdir(os.path.join(work, MEMORY))
            return work
    raise LoaderscopeError("A trial needs a temporary folder, and /tmp is not writable. Set TMPDIR to a short path.")


def _parents() -> list[str]:
    given = [os.path.realpath(path) for path in (os.environ.get("TMPDIR"), "/tmp", "/var/tmp") if path]
    return [path for path in given if len(os.fsencode(path)) <= _LONGEST_PARENT]


def set_terms(work: str, terms: Terms) -> None:
    files.write_object(Path(work, _TERMS), terms._asdict())


def terms(work: str) -> Terms:
    found = files.read_object(Path(work), _TERMS)
    if found is None:
        raise LoaderscopeError("the trial has ended")
    return Terms(**found)


def remove(work: str) -> None:
    for parent, folders, _ in os.walk(work):  # an overlay leaves a folder that even its owner may not enter
        for path in (os.path.join(parent, name) for name in folders):
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(work, ignore_errors=True)
    remove_semaphores(work)


def semaphore_prefix(work: str) -> str:
    """A killed process leaves its named semaphores behind. With this prefix they can be found."""
    return f"ls{work[-8:]}"


def remove_semaphores(work: str) -> None:
    for name in procfs.listing("/dev/shm"):
        if name.startswith(f"sem.{semaphore_prefix(work)}-"):
            Path("/dev/shm", name).unlink(missing_ok=True)
