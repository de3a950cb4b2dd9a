"""Starting a run folder, or joining the one that another node of the same job has started."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from loaderscope.errors import LoaderscopeError
from loaderscope.records import FORMAT
from loaderscope.store import files, home, private, secrets

ACROSS_HOSTS = "hosts-"
"""Begins the name of a job that shows no sign of being distributed. On the same host, that is another job."""
_JOIN_PATIENCE = 5.0


def create_node(
    out: str | os.PathLike[str] | None,
    command: Sequence[str],
    *,
    mode: str,
    environment: Mapping[str, str],
    directory: str,
    job: str | None = None,
    listed: bool = True,
) -> Path:
    """Make this node's folder in a run, and return it. Nothing that exists is overwritten.

    `job` names a job that spans nodes: its nodes join one run. `listed` links an `out` folder from the home folder.
    """
    run = Path(out).expanduser().absolute() if out is not None else home.runs_home()
    try:
        if out is None:
            run = _place_in_home(_stem(command, environment), job)
        created = _claim(run, job)
        node = _fresh_folder(run / "nodes", _safe_name(os.uname().nodename))
        info = {
            "host": os.uname().nodename,
            "started": time.time(),
            "mode": mode,
            **private.describe(command, directory, environment, keep=listed),
            "job": job,
        }
        files.write_object(node / "node.json", info)
    except OSError as error:
        raise LoaderscopeError(
            f"Cannot write a run to {run}: {error.strerror}. Name a writable folder with --out or LOADERSCOPE_DIR."
        ) from error
    if created and listed and run.resolve().parent != home.runs_home().resolve():
        _link_from_home(run)
    return node


def _claim(run: Path, job: str | None) -> bool:
    """Start the run, or check that it may be joined. True when this call started it."""
    run.parent.mkdir(parents=True, exist_ok=True)
    run.mkdir(mode=0o700, exist_ok=True)
    if not os.listdir(run):
        # Of nodes that start together, only one makes this folder, also on NFS.
        with contextlib.suppress(FileExistsError):
            (run / "nodes").mkdir(mode=0o700)
            files.write_object(run / home.RUN_FILE, {"format": FORMAT, "created": time.time(), "job": job})
            return True
    deadline = time.monotonic() + _JOIN_PATIENCE
    while job and (run / "nodes").is_dir() and not home.is_run(run) and time.monotonic() < deadline:
        time.sleep(0.05)
    if not home.is_run(run):
        raise LoaderscopeError(f"{run} is not empty and is not a run. Record in a new or empty folder.")
    if not _can_join(run, job):
        whose = " of another job" if (files.read_object(run, home.RUN_FILE) or {}).get("job") != job else ""
        is_distributed = whose and job and not job.startswith(ACROSS_HOSTS)
        hint = " Nodes of one job must name the same script and rendezvous." if is_distributed else ""
        raise LoaderscopeError(f"{run} already holds a run{whose}. Record in a new folder, or delete this one.{hint}")
    return False


def _can_join(run: Path, job: str | None) -> bool:
    if job is None or (files.read_object(run, home.RUN_FILE) or {}).get("job") != job:
        return False
    nodes = files.entries(run / "nodes", folders=True)
    hosts = [(files.read_object(run, "nodes", node, "node.json") or {}).get("host") for node in nodes]
    if job.startswith(ACROSS_HOSTS) and os.uname().nodename in hosts:
        return False
    return not nodes or not all((run / "nodes" / node / "exit.json").exists() for node in nodes)


def _place_in_home(stem: str, job: str | None) -> Path:
    folder = home.runs_home()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if job is None:
        return _fresh_folder(folder, f"{stem}-{time.strftime('%m%d-%H%M%S')}")
    # Every node must arrive at the same name without talking to the others.
    candidates = (folder / name for name in _numbered(f"{stem}-{_safe_name(job)}"))
    return next(run for run in candidates if not home.is_run(run) or _can_join(run, job))


def _numbered(name: str) -> itertools.chain[str]:
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))


def _fresh_folder(parent: Path, name: str) -> Path:
    names = _numbered(name)
    while True:
        with contextlib.suppress(FileExistsError):
            (folder := parent / next(names)).mkdir(mode=0o700)
            return folder


def _link_from_home(run: Path) -> None:
    with contextlib.suppress(OSError):
        home.runs_home().mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in _numbered(run.name):
            link = home.runs_home() / name
            if link.is_symlink() and (not link.exists() or link.resolve() == run.resolve()):
                link.unlink()
            if not link.exists():
                link.symlink_to(run)
                return


def _stem(command: Sequence[str], environment: Mapping[str, str]) -> str:
    if any("ipykernel" in word for word in command[1:3]):
        return _safe_name(Path(environment.get("JPY_SESSION_NAME") or "notebook").stem)
    command = secrets.mask_command(command, os.curdir)
    modules = [name for flag, name in itertools.pairwise(command) if flag == "-m" and name != secrets.MASK]
    scripts = [Path(word).stem for word in command if word.endswith((".py", ".sh", ".ipynb"))]
    return _safe_name([*scripts, *(name.rpartition(".")[2] for name in modules), Path(command[0]).name][0])


def _safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip(".-")[:60] or "run"
