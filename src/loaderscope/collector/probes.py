"""Running the probes that the rules wish for, ever less often, and the few that run unasked."""

from __future__ import annotations

from typing import TypeVar

from loaderscope.collector.budget import Budget
from loaderscope.collector.dispatcher import Dispatcher, Task
from loaderscope.collector.offsets import Offsets
from loaderscope.collector.processes import Tracked
from loaderscope.diagnosis.evidence import Loader, Probe, ProbeName, Result, Vitals
from loaderscope.linux import inspections, procfs
from loaderscope.model import actions, probes
from loaderscope.model.actions import Failure, Reply, Request
from loaderscope.model.records import GAP
from loaderscope.model.words import MIB
from loaderscope.store import secrets

Found = TypeVar("Found")
_Key = tuple[str, int]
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
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._job = dispatcher.job
        self._now = dispatcher.recorder.now
        self._pauses: dict[_Key, tuple[float, float]] = {}
        self._running: set[_Key] = set()
        self._outside = Budget(share=0.001, burst=0.5)
        self._close_looks = Budget(share=0.001, burst=1.0)
        self._offsets: dict[Loader, Offsets] = {}
        self._vitals_due: dict[Tracked, float] = {}

    def wish(self, probe: Probe) -> None:
        process = probe.member
        assert isinstance(process, Tracked)
        # By loader, not by process, so that workers that restart each epoch are not probed afresh each time.
        key = (probe.name, process.loader.key if process.loader else -1 - process.key)
        due, pause = self._pauses.get(key, (0, _FIRST_PAUSE))
        if (
            process.ended
            or key in self._running
            or self._now() < due
            or (not probe.again and process.results.has(probe.name))
        ):
            return
        if (probe.name in _INSIDE and not process.listener) or not self._outside.allows():
            return
        self._pauses[key] = (self._now() + pause, min(pause * _BACKOFF, _LONGEST_PAUSE))
        self._start(key, self._run(probe.name, process))

    def _start(self, key: _Key, task: Task[None]) -> None:
        def tracked() -> Task[None]:
            try:
                yield from task
            finally:
                self._running.discard(key)

        self._running.add(key)
        self._dispatcher.start(tracked())

    def _run(self, name: ProbeName, process: Tracked) -> Task[None]:
        """A probe that finds nothing leaves the result before it."""
        results = process.results
        match name:
            case "census":
                if census := (yield from self._ask(process, actions.TakeCensus())):
                    process.record_census(census.time, census.found)
            case "doubts":
                results.doubts = (yield from self._ask(process, probes.FindDoubts())) or results.doubts
            case "profile":
                results.profile = (yield from self._ask(process, probes.TakeProfile())) or results.profile
            case "pools":
                results.pools = (yield from self._ask(process, probes.ListPools())) or results.pools
            case "stack":
                from loaderscope.collector.handlers.stacks import stack_of  # it brings multiprocessing

                stack, _ = yield from stack_of(self._dispatcher, process)
                results.stack = self._result(process, stack)
            case "threads":
                results.threads = (yield from self._threads(process)) or results.threads
            case "files":
                with self._outside.spending():
                    results.files = self._files(process) or results.files
            case "pagemap":
                with self._outside.spending():
                    results.pagemap = self._copied_pages(process) or results.pagemap

    def _result(self, process: Tracked, found: Found) -> Result[Found]:
        return Result(self._now(), process.last, found)

    def _ask(self, process: Tracked, request: Request[Reply]) -> Task[Result[Reply] | None]:
        reply = yield from self._dispatcher.ask(process, request, _PATIENCE)
        return None if reply is None or isinstance(reply, Failure) else self._result(process, reply)

    def _files(self, process: Tracked) -> Result[probes.OpenFiles] | None:
        found = inspections.files_of(process.pid)
        found = probes.OpenFiles(
            files=[file._replace(path=secrets.mask_data_path(file.path)) for file in found.files],
            kinds=[(secrets.mask_data_path(kind), count) for kind, count in found.kinds],
        )
        # Between two files a stream has none open, which says less than the look before.
        if not found.files and process.results.files:
            found = found._replace(files=process.results.files.found.files)
        return self._result(process, found) if found.kinds else None

    def _copied_pages(self, process: Tracked) -> Result[probes.CopiedPages] | None:
        census = process.loader.census if process.loader else None
        shares = inspections.copied_shares(process.pid, census.holders if census else [])
        return self._result(process, probes.CopiedPages(shares)) if self._job.processes.count(process) else None

    def _threads(self, process: Tracked) -> Task[Result[probes.ThreadLoads] | None]:
        began = self._now()
        before = procfs.thread_times(process.pid)
        while self._now() < began + 1 and not self._dispatcher.closing:
            yield
        after = procfs.thread_times(process.pid)
        seconds = self._now() - began
        spent = [
            probes.ThreadLoad(*((now - then) / seconds for now, then in zip(after[task], before[task], strict=True)))
            for task in after.keys() & before.keys()
        ]
        return self._result(process, probes.ThreadLoads(spent)) if spent and seconds >= 1 else None

    def routine(self) -> None:
        evidence = self._job.evidence
        self._offsets = {
            loader: self._offsets.get(loader) or Offsets(loader, self._close_looks) for loader in evidence.loaders
        }
        for offsets in self._offsets.values():
            with self._dispatcher.recorder.attempt("probes"):
                offsets.look()
        listening = [process for process in self._job.processes.live.values() if process.listener]
        self._vitals_due = {process: self._vitals_due.get(process, 0) for process in listening}
        changed = sorted(filter(self._needs_vitals, listening), key=self._vitals_due.__getitem__)
        for process in changed[:_VITALS_PER_ROUND]:
            self._vitals_due[process] = self._now() + _PATIENCE
            self._dispatcher.start(self._vitals(process))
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
        found = yield from self._dispatcher.ask(process, actions.ReadVitals(), _PATIENCE)
        if isinstance(found, actions.Allocators):
            vitals = Vitals(
                time=self._now(),
                anonymous=_own_memory(process),
                malloc_used=_or_gap(found.malloc_used),
                malloc_free=_or_gap(found.malloc_free),
                arrow_pool=_or_gap(found.arrow_pool),
                python_blocks=found.python_blocks,
            )
            process.vitals.add(vitals)
            process.started_cuda = found.cuda
            # Walking a fragmented heap is slow, so it is done as rarely as its cost demands.
            pause = 0.4 if len(process.vitals.items) < 8 else max(1.0, found.cost / _VITALS_SHARE)
            self._vitals_due[process] = self._now() + max(pause, len(self._vitals_due) / 4)

    def _status(self, trainer: Tracked, loaders: list[Loader]) -> Task[None]:
        """No batch for a while is a hang only if the loop is inside `next()`, and not validating, say."""
        asked = self._now()
        found = yield from self._dispatcher.ask(trainer, probes.ReadStatus(), _QUIET_SECONDS)
        for loader in (loader for loader in loaders if loader.heard < asked):
            if isinstance(found, probes.LoopStatus):
                since = found.waiting.get(loader.local)
                loader.waiting_since = since and since + self._dispatcher.recorder.epoch
                loader.active = loader.local in found.open
            elif trainer.fetch is not None and not loader.settings.num_workers:  # it holds the GIL in a fetch
                loader.waiting_since = trainer.fetch.since
        while self._now() < asked + 2 and not self._dispatcher.closing:
            yield


def _own_memory(process: Tracked) -> float:
    return process.last.private if process.role == "worker" else process.last.anonymous


def _or_gap(value: int | None) -> float:
    return GAP if value is None else value
