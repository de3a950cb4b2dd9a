"""Starting a trial and following it through its folder, from any host."""

from __future__ import annotations

import dataclasses
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.requests import StartTrial
from loaderscope.model.trial_plan import Plan
from loaderscope.model.trial_state import TrialState
from loaderscope.store import files, requests
from loaderscope.store.reader import RunFolder
from loaderscope.trials import folder as folders
from loaderscope.trials.supervisor import main

_START_SECONDS = 120.0
_CANCEL_SECONDS = 30.0


def start(plan: Plan, run: RunFolder | None, take_snapshot: Callable[[str], None] | None = None) -> Path:
    """Returns the trial's folder. The trial is cancelled when this process ends.

    A snapshot of a job is supervised from the job's node. With `take_snapshot`, this process holds the loader.
    """
    if sys.platform != "linux":
        raise LoaderscopeError("Trials need Linux. Apply a fix with loaderscope.fix() and compare two runs instead.")
    for path in plan.scratch:
        if not os.path.exists(path):
            raise LoaderscopeError(f"The scratch path {path} does not exist. Make the folder first.")
    job = plan.job
    if run is not None and job is not None and running_in(run.path):
        raise LoaderscopeError(f'A trial is already running against "{run.name}". Wait for it, or cancel it.')
    folder = folders.create(run.path if run else None)
    plan = dataclasses.replace(plan, requester=folders.myself())
    if run is not None and job is not None and job.trainer is not None:
        node = next(node for node in run.nodes if node.name == job.node)
        requests.post(node, StartTrial(name=folder.name, plan=plan)).wait(_START_SECONDS)
        threading.Thread(target=_keep_wanting, args=(folder,), daemon=True).start()
    else:
        work, starter = main.start(plan, folder)
        starter.wait()
        if take_snapshot is not None:
            take_snapshot(work)
    return folder


def running_in(run: Path) -> Path | None:
    states = ((folder, folders.load(folder)) for folder in folders.trials_of(run))
    return next((folder for folder, state in states if state and state.status == "running"), None)


def _keep_wanting(folder: Path) -> None:
    """A supervisor on another host cannot see this process, so it watches this file change."""
    deadline = time.monotonic() + _START_SECONDS
    while state.status == "running" if (state := folders.load(folder)) else time.monotonic() < deadline:
        try:
            files.write_object(folder / folders.WANTED, {"time": time.time()})
        except OSError:
            return
        time.sleep(2)


def follow(folder: Path, show: Callable[[TrialState], object] = bool) -> TrialState:
    """Wait for the trial's end. An interrupt cancels it, and is raised once its processes have gone."""
    try:
        return _await_end(folder, show, None)
    except KeyboardInterrupt:
        folders.cancel(folder)
        _await_end(folder, bool, _CANCEL_SECONDS)
        raise


def _await_end(folder: Path, show: Callable[[TrialState], object], seconds: float | None) -> TrialState:
    began = time.monotonic()
    while True:
        state = folders.load(folder)
        waited = time.monotonic() - began
        if state is not None and (state.status != "running" or waited > (seconds or waited)):
            return state
        if state is not None:
            show(state)
        elif waited > (seconds or _START_SECONDS):
            raise LoaderscopeError(f"The trial in {folder} did not start, or its folder is gone. Try again.")
        time.sleep(0.1)
