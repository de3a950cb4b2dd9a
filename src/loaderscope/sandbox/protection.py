"""What keeps a trial from changing the user's files, and how that is said."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from loaderscope.sandbox import landlock

MEANINGS = {
    "bubblewrap-overlay": "writes to the working folder go to a throwaway overlay; other writes are refused",
    "bubblewrap": "writes to files are refused",
    "landlock": "writes to files are refused",
    "none": "nothing stops writes to files",
}
DEVICES = "/dev"
"""Always writable: batches travel through /dev/shm, and a script may need its GPU."""

_REFUSAL = re.compile(r"Read-only file system|Permission denied|cannot be opened|readonly database")
_REFUSED_PATH = re.compile(
    r"""(?:Read-only file system|Permission denied): b?['"]([^'"\n]+)|name = '([^'\n]+)'|File (\S+) cannot be opened"""
    r"|(\S+): (?:Read-only file system|Permission denied)"
)


class Protection(NamedTuple):
    name: str
    prefix: tuple[str, ...] = ()
    """What goes before the command."""


def for_command(directory: str, work: str, scratch: Sequence[str]) -> Protection:
    """The best protection that works here. Each is tried, since containers and file systems rule some out."""
    for candidate in _candidates(directory, work, scratch):
        try:
            tried = subprocess.run([*candidate.prefix, "/bin/sh", "-c", ":"], capture_output=True, timeout=30)
        except (OSError, subprocess.TimeoutExpired):
            continue
        if tried.returncode == 0:
            return candidate
    return Protection("landlock" if landlock.version() else "none")


def _candidates(directory: str, work: str, scratch: Sequence[str]) -> Iterator[Protection]:
    program = shutil.which("bwrap")
    if program is None:
        return
    start = (program, "--ro-bind", "/", "/", "--dev-bind", DEVICES, DEVICES, "--bind", "/proc", "/proc")
    end = (*(word for path in (work, *scratch) for word in ("--bind", path, path)), "--chdir", directory, "--")
    # Libraries take locks and keep indexes in the cache folder even when they only read.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).resolve()
    if cache.is_dir() and not cache.is_relative_to(directory) and not Path(directory).is_relative_to(cache):
        both = (*_overlay(directory, work, "folder"), *_overlay(str(cache), work, "cache"))
        yield Protection("bubblewrap-overlay", (*start, *both, *end))
    yield Protection("bubblewrap-overlay", (*start, *_overlay(directory, work, "folder"), *end))
    yield Protection("bubblewrap", (*start, *end))


def _overlay(folder: str, work: str, name: str) -> tuple[str, ...]:
    """Backed by the disk: in memory, whatever the script writes would escape the memory cap."""
    layers = [os.path.join(work, "overlays", name, layer) for layer in ("upper", "work")]
    for layer in layers:
        os.makedirs(layer, exist_ok=True)
    return "--overlay-src", folder, "--overlay", *layers, folder


def advice_for(error: str, directory: str | None) -> str | None:
    """What to do about an error that looks like a refused write."""
    if not _REFUSAL.search(error):
        return None
    matches = _REFUSED_PATH.findall(error)
    if not matches:
        return "If this was a write, the trial refused it. Allow real writes to a folder with --scratch PATH."
    path = os.path.normpath(os.path.join(directory or "", max(matches[-1], key=len)))
    return f"The trial refused a write to {path}. To let it really write there, add --scratch {os.path.dirname(path)}."
