"""What the hooks say, turned into the job's loaders, epochs and batches."""

from __future__ import annotations

import collections
import itertools
import struct
from collections.abc import Callable
from typing import Any

from loaderscope.collector.pace import Pace
from loaderscope.collector.processes import Processes, Tracked
from loaderscope.collector.recorder import Recorder
from loaderscope.diagnosis.evidence import Epoch, Evidence, Fetch, Loader
from loaderscope.model import records
from loaderscope.model.records import GAP

Message = dict[str, Any]
_MOST_JUDGED_LOADERS = 32
_MOST_KEPT_LOADERS = 512
_THREAD_WORKERS = "A loader's workers are threads, so their memory and CPU count as the trainer's."


class Job:
    def __init__(self, recorder: Recorder, processes: Processes) -> None:
        self.recorder = recorder
        self.processes = processes
        self.evidence = Evidence()
        self.paces: dict[int, Pace] = {}
        self.visible_gpus: set[str | None] = set()
        self.is_snapshot = False
        """The job is itself a fork, as a trial's variant is, so dilution is its normal state."""
        self.batches = 0
        self.listeners: dict[str, Callable[[Tracked, float, Message], None]] = {
            "hello": self._hello,
            "listening": self._listening,
            "loader": self._loader,
            "census": self._census,
            "epoch": self._epoch,
            "workers": self._workers,
            "samples": self._samples,
            "stopped": self._stopped,
            "digests": self._digests,
            "exits": self._exits,
            "goodbye": self._goodbye,
            "snapshot": self._snapshot,
            "event": self._event,
            "dropped": lambda *_: self.note_dropped(),
            "off": self._off,
        }
        self._by_trainer: dict[tuple[int, int], Pace] = {}
        self._keys = itertools.count()
        self._numbers: dict[int, itertools.count[int]] = collections.defaultdict(itertools.count)

    def take(self, kind: int, pid: int, body: Any) -> None:
        if kind == records.MESSAGE_END_FRAME:
            if body["kind"] in self.listeners:
                at = self.recorder.epoch + body["at"]
                self.listeners[body["kind"]](self.processes.get(pid, at, fresh=body["kind"] == "hello"), at, body)
            return
        process = self.processes.get(pid)
        if kind == records.BATCH_FRAME:
            for batch in records.BATCH_BODY.iter_unpack(body):
                self._batch(process, *batch)
        elif kind == records.FETCH_START_FRAME:
            self._fetch_started(process, body)
        else:
            self._fetch_ended(process, *records.FETCH_END_BODY.unpack(body))

    def pace_of(self, trainer: Tracked, number: int) -> Pace | None:
        return self._by_trainer.get((trainer.key, number))

    def _batch(self, trainer: Tracked, number: int, worker: int, asked: float, wait: float, *times: float) -> None:
        asked += self.recorder.epoch
        self.batches += 1
        trainer.fetched = trainer.fetched + 1
        trainer.fetch = None
        trainer.heard = asked + wait
        if (pace := self.pace_of(trainer, number)) is not None:
            pace.batch(worker, asked, wait, *times)
            loader = pace.loader
            loader.heard = asked + wait
            loader.waiting_since = None
            loader.active = True
            if loader.epochs:
                epoch = loader.epochs[-1]
                epoch.batches = epoch.batches + 1
                epoch.last_batch = asked + wait
                epoch.first_wait = epoch.first_wait or wait

    def _fetch_started(self, process: Tracked, body: bytes) -> None:
        at, size = records.FETCH_START_BODY.unpack_from(body)
        listed = body[records.FETCH_START_BODY.size :]
        process.heard = at = at + self.recorder.epoch
        process.fetch = Fetch(at, struct.unpack(f"<{len(listed) // 8}q", listed), size)
        if process.loader and process.loader.epochs and (epoch := process.loader.epochs[-1]).startup is None:
            epoch.startup = max(0, at - epoch.began)

    def _fetch_ended(self, process: Tracked, at: float, fetch: float, collate: float, position: int) -> None:
        restarted = position == 0 and process.fetched > 0
        process.fetched = process.fetched + 1
        process.fetch = None
        process.heard = at + self.recorder.epoch
        if process.loader and process.worker is not None and (pace := self.paces.get(process.loader.key)):
            pace.fetched(process.worker, process.heard, fetch, collate, restarted=restarted)
            if position and fetch >= 0:
                usual = process.loader.usual_fetch
                process.loader.usual_fetch = 0.9 * usual + 0.1 * (fetch + collate) if usual >= 0 else fetch + collate

    def _hello(self, process: Tracked, at: float, message: Message) -> None:
        process.hooked = True
        process.executable = message["executable"]
        process.goodbye = None
        process.anonymous_at_start, process.read_at_start = (message.get(name, GAP) for name in ("anonymous", "read"))
        if message["role"] == "trainer":
            self.visible_gpus.add(message["gpus"])
            self.add_trainer(process)
            return
        trainer = self.processes.live.get(message["trainer"]) or self.processes.recent.get(message["trainer"])
        pace = self.pace_of(trainer, message["loader"]) if trainer else None
        self.add_worker(process, process.loader or (pace.loader if pace else None), message["worker"])

    def add_trainer(self, process: Tracked) -> None:
        process.role = "trainer"
        trainers = self.evidence.trainers
        trainers[:] = [
            each for each in trainers if each is not process and (each.ended is None or each in trainers[-8:])
        ]
        trainers.append(process)
        self.processes.describe(process)

    def add_worker(self, process: Tracked, loader: Loader | None, number: int) -> None:
        if process.loader is not None and process in process.loader.workers:
            process.loader.workers.remove(process)
        process.role = "worker"
        process.loader = loader
        process.worker = number
        if loader is not None:
            process.rank = loader.rank
            before = [each for each in loader.workers if each.worker == number and each.ended is not None]
            # One that ran for a few batches, as in a sanity check, says less than the one before it.
            kept = max(before[-2:], key=lambda each: each.fetched + 0.5 * (each is before[-1]), default=None)
            loader.workers = [each for each in loader.workers if each not in before or each is kept] + [process]
        self.processes.describe(process)

    def _listening(self, process: Tracked, at: float, message: Message) -> None:
        process.listener = (message["signal"], message["thread"])

    def _loader(self, trainer: Tracked, at: float, message: Message) -> None:
        settings = {name: value for name, value in message.items() if name not in ("kind", "at", "loader")}
        self.add_loader(trainer, message["loader"], settings, at)

    def add_loader(self, trainer: Tracked, local: int, settings: Message, at: float) -> Loader:
        """`local` is the loader's number inside its trainer."""
        rank = settings["rank"]
        pace = self.pace_of(trainer, local) or self._left_by_restart(local, settings)
        if pace is None:
            loader = Loader(next(self._keys), next(self._numbers[rank]), rank, trainer, settings)
            pace = self.paces[loader.key] = Pace(loader, self.recorder)
            self._forget_old_loaders()
        loader = pace.loader
        loader.trainer = trainer
        loader.settings = settings | {"local": local}
        self._by_trainer[trainer.key, local] = pace
        self._judge(loader)
        if trainer.rank != rank:
            trainer.rank = rank
            self.processes.describe(trainer)
        self.recorder.event(
            "loader", at, loader=loader.key, number=loader.number, process=trainer.key, **loader.settings
        )
        return loader

    def restore_loader(self, loader: Loader, trainer: Tracked) -> Pace:
        """One that an earlier collector recorded. They come in the order of their keys."""
        pace = self.paces[loader.key] = self._by_trainer[trainer.key, loader.settings["local"]] = Pace(
            loader, self.recorder
        )
        self._keys = itertools.count(loader.key + 1)
        self._numbers[loader.rank] = itertools.count(loader.number + 1)
        if trainer.ended is None:
            self._judge(loader)
        return pace

    def _left_by_restart(self, local: int, settings: Message) -> Pace | None:
        """After an elastic restart, a rank's loaders keep their numbers."""
        wanted = settings | {"local": local}
        for pace in self.paces.values():
            same = all(
                pace.loader.settings[name] == wanted[name] for name in ("rank", "local", "created_at", "dataset")
            )
            if same and not self.processes.count(pace.loader.trainer):  # type: ignore[arg-type]
                return pace
        return None

    def _judge(self, loader: Loader) -> None:
        """The rules look at the loaders that were used last."""
        judged = self.evidence.loaders
        if loader not in judged:
            judged.append(loader)
        idle = [each for each in judged if each is not loader and not each.live_workers]
        if len(judged) > _MOST_JUDGED_LOADERS and idle:
            oldest = min(idle, key=lambda each: each.heard)
            oldest.census = None
            oldest.digests = {}
            oldest.workers = []
            oldest.active = False
            judged.remove(oldest)

    def _forget_old_loaders(self) -> None:
        if len(self.paces) > 2 * _MOST_KEPT_LOADERS:
            idle = [pace for pace in self.paces.values() if pace.loader.heard and not pace.loader.live_workers]
            for pace in sorted(idle, key=lambda pace: (pace.loader.epoch_count > 1, pace.loader.heard))[
                :_MOST_KEPT_LOADERS
            ]:
                pace.close_second(self.recorder.now())
                del self.paces[pace.loader.key]
            self._by_trainer = {key: pace for key, pace in self._by_trainer.items() if pace.loader.key in self.paces}

    def _census(self, trainer: Tracked, at: float, message: Message) -> None:
        if (pace := self.pace_of(trainer, message["loader"])) is not None:
            large = [holder for holder in message["holders"] if holder["bytes"] >= 2**20]
            holders = [{name: holder[name] for name in ("path", "bytes", "length", "mapped")} for holder in large]
            if holders and pace.loader.census is None:
                self.recorder.event("census", at, loader=pace.loader.key, holders=holders)
            pace.loader.census = message

    def _epoch(self, trainer: Tracked, at: float, message: Message) -> None:
        if (pace := self.pace_of(trainer, message["loader"])) is not None:
            loader = pace.loader
            new_workers = message["new_workers"]
            pace.new_epoch(at, new_workers=new_workers)
            self.recorder.event("epoch", at, loader=loader.key, epoch=loader.epoch_count, new_workers=new_workers)
            loader.epochs.append(Epoch(at, new_workers))
            loader.epoch_count = loader.epoch_count + 1
            loader.active = True
            loader.heard = at
            loader.waiting_since = None
            self._judge(loader)

    def _workers(self, trainer: Tracked, at: float, message: Message) -> None:
        if (pace := self.pace_of(trainer, message["loader"])) is not None:
            for number, pid in enumerate(message["pids"]):
                if pid is None:
                    self.recorder.gap("workers", _THREAD_WORKERS)
                    continue
                process = self.processes.get(pid, at)
                if (process.loader, process.worker) != (pace.loader, number):
                    self.add_worker(process, pace.loader, number)

    def _samples(self, trainer: Tracked, at: float, message: Message) -> None:
        if (pace := self.pace_of(trainer, message["loader"])) is not None:
            pace.loader.epoch_samples = message["samples"]

    def _stopped(self, trainer: Tracked, at: float, message: Message) -> None:
        trainer.fetch = None
        if (pace := self.pace_of(trainer, message["loader"])) is not None:
            pace.loader.active = False
            pace.loader.waiting_since = None

    def _digests(self, process: Tracked, at: float, message: Message) -> None:
        if process.loader is not None and process.worker is not None and process.loader.epoch_count <= 1:
            process.loader.digests.setdefault(process.worker, []).extend(message["digests"])
            process.loader.first_files.setdefault(process.worker, message["files"])

    def _exits(self, trainer: Tracked, at: float, message: Message) -> None:
        self.note_exit_codes(message["codes"])

    def note_exit_codes(self, codes: dict[str, int]) -> None:
        for pid, code in codes.items():
            if (process := self.processes.live.get(int(pid)) or self.processes.recent.get(int(pid))) is not None:
                process.exit_code = code

    def _goodbye(self, process: Tracked, at: float, message: Message) -> None:
        process.goodbye = "failed" if message["failed"] else "finished"
        process.listener = None

    def _snapshot(self, process: Tracked, at: float, message: Message) -> None:
        """A fork of the trainer that is no part of the job."""
        self.processes.snapshots.add(message["pid"])
        self.is_snapshot |= message.get("throughout", False)

    def _event(self, process: Tracked, at: float, message: Message) -> None:
        """An event that a hook wants in the run folder as it is."""
        fields = {name: value for name, value in message["event"].items() if name != "kind"}
        self.recorder.event(message["event"]["kind"], at, **fields | {"process": process.key})

    def note_dropped(self) -> None:
        self.recorder.gap("batches", "Some batches went unrecorded, because the collector fell behind.")

    def _off(self, process: Tracked, at: float, message: Message) -> None:
        process.goodbye = "finished"
        for what in ("batches", "hook"):
            self.recorder.gap(what, f"The hook turned itself off: {message['why'].partition(': ')[0]}.")
        self.recorder.say_once("off", f"the hook is off ({message['why']}). The job runs on; memory is still watched.")
