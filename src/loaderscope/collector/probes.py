"""Running the probes that the rules wish for, ever less often, and the few that run unasked."""

from __future__ import annotations

from typing import Any, cast

from loaderscope.collector.budget import Budget
from loaderscope.collector.desk import Desk, Task
from loaderscope.collector.handlers.stacks import stack_of
from loaderscope.collector.offsets import Offsets
from loaderscope.collector.processes import Tracked
from loaderscope.diagnosis.evidence import Loader, Probe, Vitals
from loaderscope.linux import inspections
from loaderscope.model.records import GAP
from loaderscope.model.words import MIB

_FIRST_PAUSE = 1.5
_BACKOFF = 1.4
_LONGEST_PAUSE = 600.0
_PATIENCE = 10.0
_QUIET_SECONDS = 4.0
_VITALS_CHANGE = 4 * MIB
_VITALS_SHARE = 0.001
_VITALS_PER_ROUND = 4
_INSIDE = ("census", "doubts", "profile", "pools")


class Probes:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._job = desk.job
        self._now = desk.recorder.now
        self._pauses: dict[Any, tuple[float, float]] = {}
        self._running: set[Any] = set()
        self._outside = Budget(share=0.001, burst=0.5)
        self._close_looks = Budget(share=0.001, burst=1.0)
        self._offsets: dict[Loader, Offsets] = {}
        self._vitals_due: dict[Tracked, float] = {}

    def wish(self, probe: Probe) -> None:
        process = cast(Tracked, probe.member)
        # By loader, not by process, so that workers that restart each epoch are not probed afresh each time.
        key = (probe.name, process.loader.key if process.loader else -1 - process.key)
        due, pause = self._pauses.get(key, (0, _FIRST_PAUSE))
        if (
            process.ended
            or key in self._running
            or self._now() < due
            or (not probe.again and probe.name in process.results)
        ):
            return
        if (probe.name in _INSIDE and not process.listener) or not self._outside.allows():
            return
        self._pauses[key] = (self._now() + pause, min(pause * _BACKOFF, _LONGEST_PAUSE))
        self._start(key, self._run(probe.name, process))

    def _start(self, key: Any, task: Task[None]) -> None:
        def tracked() -> Task[None]:
            try:
                yield from task
            finally:
                self._running.discard(key)

        self._running.add(key)
        self._desk.start(tracked())

    def _run(self, name: str, process: Tracked) -> Task[None]:
        found: dict[str, Any] | None
        if name in _INSIDE:
            found = yield from self._desk.ask(process, name, _PATIENCE)
        elif name == "stack":
            found = yield from stack_of(self._desk, process)
        elif name == "threads":
            found = yield from self._threads(process)
        else:
            with self._outside.spending():
                found = self._look(name, process)
        if found is not None and "error" not in found:
            process.record(name, self._now(), found)

    def _look(self, name: str, process: Tracked) -> dict[str, Any] | None:
        if name == "files":
            found = inspections.files_of(process.pid)
            # Between two files a stream has none open, which says less than the look before.
            found["files"] = found["files"] or (process.found(name) or found)["files"]
            return found if found["kinds"] else None
        census = process.loader.census if process.loader else None
        shares = inspections.copied_shares(process.pid, census["holders"] if census else [])
        return {"shares": shares} if self._job.processes.count(process) else None

    def _threads(self, process: Tracked) -> Task[dict[str, Any] | None]:
        began = self._now()
        before = inspections.thread_times(process.pid)
        while self._now() < began + 1 and not self._desk.closing:
            yield
        after = inspections.thread_times(process.pid)
        seconds = self._now() - began
        spent = [
            [(now - then) / seconds for now, then in zip(after[task], before[task], strict=True)]
            for task in after.keys() & before.keys()
        ]
        return {"threads": spent} if spent and seconds >= 1 else None

    def routine(self) -> None:
        evidence = self._job.evidence
        self._offsets = {
            loader: self._offsets.get(loader) or Offsets(loader, self._close_looks) for loader in evidence.loaders
        }
        for offsets in self._offsets.values():
            with self._desk.recorder.attempt("probes"):
                offsets.look()
        listening = [process for process in self._job.processes.live.values() if process.listener]
        self._vitals_due = {process: self._vitals_due.get(process, 0) for process in listening}
        changed = sorted(filter(self._needs_vitals, listening), key=self._vitals_due.__getitem__)
        for process in changed[:_VITALS_PER_ROUND]:
            self._vitals_due[process] = self._now() + _PATIENCE
            self._desk.start(self._vitals(process))
        for trainer in (process for process in listening if process.role == "trainer"):
            quiet = [each for each in evidence.loaders if each.trainer is trainer and each.active]
            key = ("status", trainer.key)
            if key not in self._running and any(self._now() - each.heard > _QUIET_SECONDS for each in quiet):
                self._start(key, self._status(trainer, quiet))

    def _needs_vitals(self, process: Tracked) -> bool:
        if self._now() < self._vitals_due[process] or not process.rows.items:
            return False
        if not process.vitals.items:
            return True
        last = process.vitals.items[-1]
        return abs(_own_memory(process) - last.anonymous) > _VITALS_CHANGE or self._now() - last.time > 120

    def _vitals(self, process: Tracked) -> Task[None]:
        found = yield from self._desk.ask(process, "vitals", _PATIENCE)
        if found is not None and "error" not in found:
            values = (GAP if found[name] is None else found[name] for name in Vitals._fields[2:])
            process.vitals.add(Vitals(self._now(), _own_memory(process), *values))
            process.started_cuda = found["cuda"]
            # Walking a fragmented heap is slow, so it is done as rarely as its cost demands.
            pause = 0.4 if len(process.vitals.items) < 8 else max(1.0, found["cost"] / _VITALS_SHARE)
            self._vitals_due[process] = self._now() + max(pause, len(self._vitals_due) / 4)

    def _status(self, trainer: Tracked, loaders: list[Loader]) -> Task[None]:
        """No batch for a while is a hang only if the loop is inside `next()`, and not validating, say."""
        asked = self._now()
        found = yield from self._desk.ask(trainer, "status", _QUIET_SECONDS)
        for loader in (loader for loader in loaders if loader.heard < asked):
            if found is not None and "error" not in found:
                since = found["waiting"].get(str(loader.settings["local"]))
                loader.waiting_since = since and since + self._desk.recorder.epoch
                loader.active = loader.settings["local"] in found["open"]
            elif trainer.fetch is not None and not loader.settings["num_workers"]:  # it holds the GIL in a fetch
                loader.waiting_since = trainer.fetch.since
        while self._now() < asked + 2 and not self._desk.closing:
            yield


def _own_memory(process: Tracked) -> float:
    return process.last.private if process.role == "worker" else process.last.anonymous
