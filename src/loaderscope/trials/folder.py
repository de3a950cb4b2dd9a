"""A trial's folder, through which it is followed and cancelled from any host. What is read back is untrusted."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

from loaderscope.linux import identity
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.records import FORMAT
from loaderscope.store import files, home
from loaderscope.store.shapes import flag, many, moment, number, one_of, optional, record, text, whole
from loaderscope.trials import remarks

State = dict[str, Any]
TRIALS = "trials"
STATE = "trial.json"
CANCEL = "cancel"
WANTED = "wanted"
SILENT_SECONDS = 60.0
"""After this long without a sign of life from another host, a supervisor or a requester has gone."""
_MOST_LISTED = 20

_amount = optional(lambda value: number(value) and value >= 0)
_VARIANT = record(
    fixes=many(text),
    status=one_of("waiting", "running", "cancelled", "ok", "not-applicable", "failed", "timeout", "over-memory"),
    error=optional(text),
    verdict=optional(one_of("better", "no-change", "worse")),
    data=optional(one_of("identical", "corrected", "reordered", "different", "unverifiable")),
    summary=optional(text),
    recommended=flag,
    best=flag,
    workers=_amount,
    batches=_amount,
    peak_total_bytes=_amount,
    worker_private_bytes=_amount,
    worker_growth_bytes=_amount,
    cached_bytes=_amount,
    epoch_total_bytes=optional(lambda pair: many(number)(pair) and len(pair) == 2),
    batches_per_second=_amount,
    first_batch_seconds=_amount,
    snippet=optional(text),
    notes=many(text),
    run=optional(lambda name: text(name) and name.startswith("variant-") and name[8:].isdecimal()),
    series=many(lambda point: many(number)(point) and len(point) == 3),
)
_STATE = record(
    format=lambda value: value == FORMAT,
    status=one_of("running", "finished", "failed", "refused", "cancelled"),
    stage=text,
    error=optional(text),
    started=moment,
    route=one_of("snapshot", "replay", "factory"),
    protection=optional(text),
    open=optional(many(text)),
    network=optional(flag),
    loader=whole,
    rank=whole,
    pause_seconds=_amount,
    limit_bytes=_amount,
    notes=many(text),
    supervisor=record(pid=whole, started=optional(number), machine=text),
    variants=lambda variants: many(_VARIANT)(variants) and len(variants) <= 64,
)


def blank_variant(fixes: list[str]) -> State:
    variant = {"fixes": fixes, "status": "waiting", "recommended": False, "best": False, "notes": [], "series": []}
    _VARIANT(variant)  # fills in the rest
    return variant


def create(run: Path | None) -> Path:
    """In the run, if there is one that may be written to. Otherwise in the home folder, where it is not listed."""
    name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{time.time_ns() % 10**9:09d}"
    problem = "it is a link"
    for parent in [*([run / TRIALS] if run else []), home.runs_home() / f".{TRIALS}"]:
        try:
            if not parent.is_symlink():
                parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                parent.mkdir(mode=0o700, exist_ok=True)
                (parent / name).mkdir(mode=0o700)
                return parent / name
        except OSError as error:
            problem = error.strerror or problem
    raise LoaderscopeError(f"Cannot write a trial to {parent}: {problem}. Set LOADERSCOPE_DIR to a writable folder.")


def trials_of(run: Path) -> list[Path]:
    """The newest first."""
    return [run / TRIALS / name for name in files.entries(run / TRIALS, folders=True)[::-1][:_MOST_LISTED]]


def read(folder: Path) -> State | None:
    """None before the supervisor has written, and for a file that is damaged."""
    state = files.read_object(folder, STATE)
    if state is not None and state.get("status") == "running" and _STATE(state) and not _is_alive(folder, state):
        state = files.read_object(folder, STATE)  # it may have finished just now
        if state is not None and _STATE(state) and state["status"] == "running":
            state = remarks.restored(folder, state)
            close(state, "failed", "The trial's supervisor was killed. Try again.")
            return state
    return remarks.restored(folder, state) if state is not None and _STATE(state) else None


def close(state: State, status: str, error: str | None = None) -> None:
    state.update(status=status, error=error, stage="")
    for variant in state["variants"]:
        if variant["status"] in ("waiting", "running"):
            variant["status"] = "cancelled"


def _is_alive(folder: Path, state: State) -> bool:
    if (alive := lives(state["supervisor"])) is not None:
        return alive
    try:
        return time.time() - (folder / STATE).lstat().st_mtime < SILENT_SECONDS
    except OSError:
        return False


def myself() -> dict[str, Any]:
    return {"pid": os.getpid(), "started": identity.start_of(os.getpid()), "machine": identity.this_machine()}


def lives(process: dict[str, Any]) -> bool | None:
    """None for a process on another machine."""
    if process["machine"] != identity.this_machine():
        return None
    return process["started"] is not None and identity.start_of(process["pid"]) == process["started"]


def cancel(folder: Path) -> None:
    try:
        files.write_object(folder / CANCEL, {})
    except OSError as error:
        raise LoaderscopeError(f"Cannot cancel the trial: {error.strerror}. Ask as the run's owner.") from error


def variant_run(folder: Path, variant: State) -> Path | None:
    """The small run that a variant was recorded as."""
    return folder / variant["run"] if variant["run"] in files.entries(folder, folders=True) else None
