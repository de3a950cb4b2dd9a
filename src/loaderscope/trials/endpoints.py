"""The named sockets and pipes on this machine. A read-only view of the files does not close them."""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from loaderscope.linux import open_files, procfs
from loaderscope.linux.sockets import bound_paths

_MOST_ENTRIES = 5000
_OF_MULTIPROCESSING = "/pymp-"
_OURS = ("/loaderscope-spool-", "/loaderscope-trial-")


class Endpoints(NamedTuple):
    sockets: list[str]
    pipes: list[str]


def find(directory: str, *, network: bool) -> Endpoints:
    """With the network allowed, the only sockets are multiprocessing's: a manager's objects are the job's own."""
    pids = procfs.pids()
    paths = {path for pid in pids for path in open_files.paths(pid).values() if os.path.isabs(path)}
    for path in bound_paths():
        paths.update([path] if os.path.isabs(path) else (procfs.path(pid, "cwd", path) for pid in pids))
    # The kernel's lists lack those of other users and containers, and a pipe whose writer waits for a reader.
    for folder in filter(None, {"/run", "/tmp", tempfile.gettempdir(), directory}):
        paths.update(filter(None, itertools.islice(_special_files(folder), _MOST_ENTRIES)))
    sockets = [path for path in _of_kind(paths, stat.S_IFSOCK) if not network or _OF_MULTIPROCESSING in path]
    return Endpoints(sockets, _of_kind(paths, stat.S_IFIFO))


def _special_files(root: str) -> Iterator[str | None]:
    """The nearest first. It yields None for each other entry, so that the caller can bound the search."""
    folders = [root]
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if is_folder and not os.path.ismount(entry.path):
                    folders.append(entry.path)
                yield None if is_folder or entry.is_file() else entry.path


def _of_kind(paths: set[str], kind: int) -> list[str]:
    found = set()
    for path in paths:
        with contextlib.suppress(OSError):
            if stat.S_IFMT(os.stat(path).st_mode) == kind:
                found.add(os.path.realpath(path))
    return sorted(path for path in found if not any(part in path for part in _OURS))
