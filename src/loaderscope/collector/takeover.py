"""Picking a job up where a dead collector left it, so that each process and loader keeps its key."""

from __future__ import annotations

from loaderscope.collector.job import Job
from loaderscope.collector.notes import Progress
from loaderscope.collector.processes import Tracked
from loaderscope.diagnosis import finding
from loaderscope.diagnosis.evidence import Epoch, Loader
from loaderscope.model.events import EpochEvent, FindingsEvent, NodeInfo
from loaderscope.model.spool import LoaderSettings
from loaderscope.store import checked, home
from loaderscope.store.reader import UNDESCRIBED, NodeFolder


def restore(job: Job, progress: Progress) -> None:
    folder = job.recorder.folder
    node = NodeFolder(folder, checked.read(NodeInfo, folder, home.NODE_FILE) or UNDESCRIBED)
    node.refresh()
    job.batches = progress.batches
    job.processes.skip_keys(max(node.processes, default=0))
    wanted = [info for info in node.processes.values() if info.ended is None or info.role == "trainer"]
    processes = {info.key: job.processes.restore(info) for info in wanted}
    loaders = _restore_loaders(job, node, processes, progress.time)
    for info in (info for info in wanted if info.ended is None):
        process = processes[info.key]
        process.fetched = progress.fetched.get(str(info.key), 0)
        if info.role == "trainer":
            job.add_trainer(process)
        elif info.worker is not None:
            job.add_worker(process, loaders.get((info.rank, info.loader)), info.worker)
    _restore_findings(job, node.newest(FindingsEvent))


def _restore_loaders(
    job: Job, node: NodeFolder, processes: dict[int, Tracked], since: float
) -> dict[tuple[int | None, int | None], Loader]:
    """By rank and number."""
    last_epochs = {event.loader: event for event in node.events_of(EpochEvent)}
    loaders: dict[tuple[int | None, int | None], Loader] = {}
    newest: dict[Tracked, Loader] = {}
    for key, event in node.loaders.items():
        settings = LoaderSettings._make(getattr(event, name) for name in LoaderSettings._fields)
        trainer = processes[event.process]
        loader = Loader(
            key=key, number=event.number, rank=event.rank, local=event.local, trainer=trainer, settings=settings
        )
        loaders[event.rank, event.number] = loader
        waits = node.waits.get(key)
        job.restore_loader(loader, trainer).resume(since, waits.bins if waits else ())
        if key in last_epochs and trainer.ended is None:
            # How that epoch began is unknown, and must not be measured from here.
            loader.epochs.append(Epoch(last_epochs[key].time, new_workers=False, startup=0, batches=1))
            loader.heard = since
            newest[trainer] = max(newest.get(trainer, loader), loader, key=lambda each: each.epochs[-1].began)
        loader.epoch_count = last_epochs[key].epoch + 1 if key in last_epochs else 0
    for loader in newest.values():
        loader.active = True  # if no batch comes, its trainer is asked whether it hangs
    return loaders


def _restore_findings(job: Job, published: FindingsEvent | None) -> None:
    if published is not None:
        for subject, stored in zip(published.subjects, published.findings, strict=True):
            job.evidence.standing[subject] = finding.from_stored(stored)
            if stored.severity != "note":
                job.recorder.said.add(stored.cause)
