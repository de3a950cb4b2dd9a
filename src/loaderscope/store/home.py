"""Where runs live, and how a name on the command line finds one."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from loaderscope.errors import LoaderscopeError

RUN_FILE = "run.json"


def runs_home() -> Path:
    chosen = os.environ.get("LOADERSCOPE_DIR")
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return Path(chosen or f"{state}/loaderscope").expanduser().absolute()


def is_run(folder: Path) -> bool:
    return os.path.isfile(folder / RUN_FILE)


def listed_runs() -> list[Path]:
    """The runs in the home folder, newest first. A run recorded elsewhere with `--out` is linked from here."""
    created = {}
    with contextlib.suppress(OSError):
        for run in runs_home().iterdir():
            with contextlib.suppress(OSError):
                created[run] = (run / RUN_FILE).stat().st_mtime_ns
    return sorted(created, key=lambda run: (created[run], run), reverse=True)


def find_run(name: str | os.PathLike[str] | None) -> Path:
    """A run folder, a listed run's name, or the newest run for None."""
    if name is None:
        runs = listed_runs()
        if not runs:
            raise LoaderscopeError(
                f"There is no run in {runs_home()} yet. Record one with `loaderscope run train.py`, or name a folder."
            )
        return runs[0].resolve()
    given = Path(name).expanduser()
    for candidate in (given, runs_home() / given):
        if is_run(candidate):
            return candidate.resolve()
    if os.path.isdir(given) and not os.access(given, os.R_OK | os.X_OK):
        raise LoaderscopeError(f"{given} is not readable by you. Ask its owner for access or for a copy.")
    problem = f"has no {RUN_FILE}, so it is not a run" if os.path.exists(given) else "is neither a folder nor a run"
    raise LoaderscopeError(f"{given} {problem}. `loaderscope list` shows the runs.")
