"""Setting up what keeps a trial from changing anything outside itself, and how that is said."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from loaderscope.linux import programs
from loaderscope.model import words
from loaderscope.model.entries import Program
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.trial_plan import Plan
from loaderscope.model.trial_terms import Confinement, Terms
from loaderscope.trials import endpoints, work_folder

MEANINGS = {
    "bubblewrap-overlay": "writes to the working folder go to a throwaway overlay; other writes are refused",
    "bubblewrap": "writes to files are refused",
    "landlock": "writes to files are refused",
    "namespace": "writes to files are refused",
    "none": "nothing stops writes to files",
}
OPEN_PARTS = {
    "files": "change your files",
    "shared-memory": "change what is in /dev/shm",
    "ipc": "use other processes' message queues and semaphores",
    "network": "reach the network",
    "sockets": "talk to local services",
    "pipes": "read from named pipes",
    "signals": "signal other processes",
}
_PROBE_SECONDS = 60


class ConfinedCommand(NamedTuple):
    prefix: tuple[str, ...]
    """What goes before the command."""
    confinement: Confinement


class _Wrapper(NamedTuple):
    name: str | None
    prefix: tuple[str, ...] = ()
    overlaid: tuple[str, ...] = ()


def warning(parts: Sequence[str]) -> str:
    can = words.listing([OPEN_PARTS[part] for part in parts if part in OPEN_PARTS], most=len(OPEN_PARTS))
    return f"This machine cannot isolate all of a trial: your code could still {can}."


def terms_for(plan: Plan, work: str, shared_memory_bytes: int) -> Terms:
    named = endpoints.find(plan.directory, network=plan.network)
    return Terms(
        route=plan.route,
        loader=plan.loader,
        rank=plan.rank,
        writable=[work, *plan.scratch],
        network=plan.network,
        # A lock of the trial's would keep a live job waiting. Real writes need real locks.
        may_lock=bool(plan.scratch) or (plan.route != "snapshot" and plan.job is None),
        shared_memory_bytes=shared_memory_bytes,
        sockets=named.sockets,
        pipes=named.pipes,
        agreed=plan.agreed,
    )


def for_command(terms: Terms, work: str, directory: str) -> ConfinedCommand:
    """The best that works here. Each way is tried, since containers and file systems rule some out."""
    confined = programs.command(Program.CONFINEMENT, work, flags=("-I",))
    for wrapper in _wrappers(directory, work, terms.writable):
        wrapped = terms._replace(writable=[*wrapper.overlaid, *terms.writable])
        work_folder.set_terms(work, wrapped)
        prefix = (*wrapper.prefix, *confined)
        try:
            tried = subprocess.run(prefix, cwd=directory, capture_output=True, timeout=_PROBE_SECONDS, check=True)
        except (OSError, subprocess.SubprocessError):
            continue
        found = msgspec.json.decode(tried.stdout, type=Confinement)
        if wrapper.name is not None:
            found = Confinement(wrapper.name, [part for part in found.open if part != "files"])
            work_folder.set_terms(work, wrapped._replace(agreed=[*terms.agreed, "files"]))
        return ConfinedCommand(prefix, found)
    raise LoaderscopeError(f"The sandbox cannot start in {directory}. `loaderscope doctor` checks this machine.")


def probe(plan: Plan) -> Confinement:
    """What will hold when this plan's command runs."""
    work = work_folder.create()
    try:
        return for_command(terms_for(plan, work, words.MIB), work, plan.directory).confinement
    finally:
        work_folder.remove(work)


def _wrappers(directory: str, work: str, writable: Sequence[str]) -> Iterator[_Wrapper]:
    """bubblewrap lets a script write its logs and checkpoints, into an overlay that is thrown away."""
    if program := shutil.which("bwrap"):
        start = (program, "--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev", "--bind", "/proc", "/proc")
        end = (*(word for path in writable for word in ("--bind", path, path)), "--chdir", directory, "--")
        folder = _overlay(directory, work, "folder")
        # Libraries take locks and keep indexes in the cache folder even when they only read.
        cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).resolve()
        if cache.is_dir() and not cache.is_relative_to(directory) and not Path(directory).is_relative_to(cache):
            both = (*folder, *_overlay(str(cache), work, "cache"))
            yield _Wrapper("bubblewrap-overlay", (*start, *both, *end), (directory, str(cache)))
        yield _Wrapper("bubblewrap-overlay", (*start, *folder, *end), (directory,))
        yield _Wrapper("bubblewrap", (*start, *end))
    yield _Wrapper(None)


def _overlay(folder: str, work: str, name: str) -> tuple[str, ...]:
    """Backed by the disk: in memory, whatever the script writes would escape the memory cap."""
    layers = [os.path.join(work, "overlays", name, layer) for layer in ("upper", "work")]
    for layer in layers:
        os.makedirs(layer, exist_ok=True)
    return "--overlay-src", folder, "--overlay", *layers, folder
