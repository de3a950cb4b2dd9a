"""Start a trial's supervisor on the job's own node, for a requester that may be on any host."""

from __future__ import annotations

import importlib
from typing import Any

from loaderscope.collector.dispatcher import Dispatcher, JsonObject, Task
from loaderscope.collector.processes import Tracked
from loaderscope.model.entries import Program
from loaderscope.model.errors import LoaderscopeError
from loaderscope.store import files


def handle(dispatcher: Dispatcher, process: Tracked | None, name: str, plan: dict[str, Any]) -> Task[JsonObject]:
    # The sandbox stands above the collector, which only starts it.
    supervisor = importlib.import_module(Program.SUPERVISOR.value)
    run = dispatcher.recorder.folder.parent.parent
    trials = run / supervisor.folders.TRIALS
    if name not in files.entries(trials, folders=True):
        raise LoaderscopeError(f"The trial's folder is not in {trials}. Ask as the job's owner.")
    # A request never names a command to run, and the run may lie at another path on this host.
    asked = supervisor.Plan(**plan | {"route": "snapshot", "command": [], "job": plan["job"] | {"run": str(run)}})
    _, starter = supervisor.start(asked, trials / name)
    while starter.poll() is None:
        yield
    return {"started": True}
