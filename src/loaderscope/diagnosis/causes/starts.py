"""Workers that take long to start, and start again each epoch."""

from __future__ import annotations

from collections.abc import Iterator

from loaderscope.diagnosis import settings
from loaderscope.diagnosis.evidence import Epoch, Evidence, Loader, Probe, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.model import words

_LEAST_SECONDS = 0.4
_LEAST_SHARE = 0.3


def slow(evidence: Evidence) -> Iterator[Ruling | Probe]:
    for loader in evidence.loaders:
        # A look at a single batch is no epoch.
        started = [epoch for epoch in loader.epochs if epoch.new_workers and epoch.batches > 1]
        if any(_lost(loader, epoch) >= _LEAST_SECONDS for epoch in started):
            yield from settings.check(loader)
        if len(started) < 2:
            continue
        # While the job runs, the last epoch's length says nothing yet.
        judged = started if evidence.ended else started[:-1]
        seconds = _whole_span(evidence, loader) if evidence.ended else started[-1].began - started[0].began
        lost = sum(_lost(loader, epoch) for epoch in judged)
        share = lost / max(seconds, lost, 1e-3)
        each = lost / len(judged)
        if share >= _LEAST_SHARE and each >= _LEAST_SECONDS:
            yield Ruling(("start", loader.key), _finding(loader, len(started), each, share))
        elif share < _LEAST_SHARE / 2:
            yield Ruling(("start", loader.key), None)


def _whole_span(evidence: Evidence, loader: Loader) -> float:
    """With the epochs of the trainer's other loaders, which a validation loader's time is a share of too."""
    epochs = [epoch for each in evidence.loaders if each.trainer is loader.trainer for epoch in each.epochs]
    has_forgotten = loader.epoch_count > len(loader.epochs)
    began = min(epoch.began for epoch in (loader.epochs if has_forgotten else epochs))
    return max(epoch.last_batch or 0 for epoch in epochs) - began


def _lost(loader: Loader, epoch: Epoch) -> float:
    """A dataset may set itself up in its first fetch. A stream would do that again with persistent workers too."""
    until_first_fetch = epoch.startup or 0
    if loader.settings.iterable:
        return until_first_fetch
    return max(until_first_fetch, words.known(epoch.first_wait - 2 * loader.usual_fetch) or 0)


def _finding(loader: Loader, epochs: int, each: float, share: float) -> Finding:
    persistent = loader.settings.persistent_workers
    summary = f"Starting the workers takes {words.duration(each)} each epoch, {share:.0%} of the job's time."
    facts = (
        f"New workers were started with {loader.settings.start_method} for each of the last {epochs} epochs.",
        "That is the time from asking for the iterator until they fetch at their usual pace.",
    )
    doubt = settings.doubt(loader, "persistent-workers")
    outlook = (
        f"Persistent workers pay this once. {doubt or 'Nothing was found that changes the dataset between epochs.'}"
    )
    if persistent:
        outlook = "The loader is built anew each epoch, so its persistent workers are not reused. Build it once."
    culprit = f"persistent_workers={persistent}"
    fixes = () if persistent or doubt else ("persistent-workers",)
    return Finding("slow-worker-start", "warning", culprit, summary, facts, fixes, outlook, loader.number, loader.rank)
