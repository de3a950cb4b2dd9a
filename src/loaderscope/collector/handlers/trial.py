"""Start a trial's supervisor on the job's own node, for a requester that may be on any host."""

from __future__ import annotations

import importlib
from typing import Any

from loaderscope.collector.desk import Desk, Task
from loaderscope.collector.processes import Tracked
from loaderscope.model.errors import LoaderscopeError
from loaderscope.store import files


def handle(desk: Desk, process: Tracked | None, name: str, plan: dict[str, Any]) -> Task[dict[str, Any]]:
    # The sandbox stands above the collector, which only starts it.
    supervisor = importlib.import_module("loaderscope.trials.supervisor.main")
    run = desk.recorder.folder.parent.parent
    trials = run / supervisor.folders.TRIALS
    if name not in files.entries(trials, folders=True):
        raise LoaderscopeError(f"The trial's folder is not in {trials}. Ask as the job's owner.")
    # A request never names a command to run, and the run may lie at another path on this host.
    asked = supervisor.Plan(**plan | {"route": "snapshot", "command": [], "job": plan["job"] | {"run": str(run)}})
    _, starter = supervisor.start(asked, trials / name)
    while starter.poll() is None:
        yield
    return {"started": True}
