"""Where runs live, and how a name on the command line finds one."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from loaderscope.model import words
from loaderscope.model.errors import LoaderscopeError
from loaderscope.store import files

RUN_FILE = "run.json"
NODE_FILE = "node.json"
EXIT_FILE = "exit.json"
_ATTEMPT = re.compile(r"attempt-([1-9][0-9]{0,8})")
_FIRST_ATTEMPT = "attempt-1"


def runs_home() -> Path:
    chosen = os.environ.get("LOADERSCOPE_DIR")
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return absolute(chosen or f"{state}/loaderscope")


def absolute(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(path).expanduser().absolute()
    except (FileNotFoundError, RuntimeError) as error:
        missing = "working directory" if isinstance(error, OSError) else "home folder"
        raise LoaderscopeError(
            f"There is no {missing} to find {path} in. Name a full path with --out or LOADERSCOPE_DIR."
        ) from error


def attempt_folder(out: Path, number: int) -> Path:
    """The first attempt is `out` itself, if that was new or empty. Every other lies inside it."""
    is_itself = number == 1 and (not os.path.lexists(out) or _is_empty(out) or os.path.isdir(out / "nodes"))
    return out if is_itself else out / f"attempt-{number}"


def _is_empty(folder: Path) -> bool:
    with contextlib.suppress(OSError), os.scandir(folder) as found:
        return next(found, None) is None
    return True


def attempt_numbers(out: Path) -> list[int]:
    """Of the attempts inside a folder, in order."""
    names = files.entries(out.resolve(), folders=True) if os.path.isdir(out) else []
    matches = filter(None, map(_ATTEMPT.fullmatch, names))
    return sorted(int(match[1]) for match in matches)


def newest_attempt(name: str) -> str:
    """What a user means by a folder that was recorded in more than once. Any other name is left as it is."""
    out = Path(os.path.expanduser(name))
    runs = [run for number in attempt_numbers(out) if is_run(run := out / f"attempt-{number}")]
    return str(runs[-1]) if runs else name


def name_of(run: Path) -> str:
    return words.encodable(f"{run.parent.name}-{run.name}" if _ATTEMPT.fullmatch(run.name) else run.name)


def argument_for(run: Path) -> str:
    """What names this very run on a command line."""
    if attempt_numbers(run):
        return str(run / _FIRST_ATTEMPT)
    with contextlib.suppress(LoaderscopeError):
        if run.parent == runs_home().resolve():
            return run.name
    return str(run)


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
    if is_run(given):
        return given.resolve()
    if given.name == _FIRST_ATTEMPT and is_run(given.parent):
        return given.parent.resolve()
    if is_run(runs_home() / given):
        return (runs_home() / given).resolve()
    if os.path.isdir(given) and not os.access(given, os.R_OK | os.X_OK):
        raise LoaderscopeError(f"{given} is not readable by you. Ask its owner for access or for a copy.")
    problem = f"has no {RUN_FILE}, so it is not a run" if os.path.exists(given) else "is neither a folder nor a run"
    raise LoaderscopeError(f"{given} {problem}. `loaderscope list` shows the runs.")
