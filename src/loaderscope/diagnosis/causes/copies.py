"""The dataset copied into each worker: page by page after a fork, or whole under spawn."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from loaderscope.diagnosis import sizing
from loaderscope.diagnosis.causes.growth import heap_of
from loaderscope.diagnosis.evidence import Evidence, Loader, Member, Probe, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.diagnosis.forecast import Driver, forecast, in_words
from loaderscope.model import words
from loaderscope.model.actions import Holder
from loaderscope.model.records import GAP
from loaderscope.model.words import MIB

_SUSPICIOUS = 16 * MIB
_LEAST = 28 * MIB
_LEAST_UNEXPLAINED = 192 * MIB
"""A full garbage collection alone copies about 100 MiB of the interpreter's own objects."""
_LEAST_SPAWNED = 48 * MIB
_NEEDS_HOOK = "Start the job with `loaderscope run` to prove it and name the container."
Said = Iterator[Ruling | Probe | Driver]


class Copy(NamedTuple):
    holder: Holder
    share: float

    @property
    def size(self) -> float:
        """Reading copies a container's objects. An array is copied only where it is written."""
        return float(self.holder.bytes if self.holder.length is None else self.holder.object_bytes)

    @property
    def copied(self) -> float:
        return self.share * self.size


def _copied(worker: Member) -> float:
    """Private memory that did not add to the worker's size, and so was inherited."""
    rows = [row for row in worker.rows.items[:4] + worker.rows.items[-1:] if math.isfinite(row.inherited)]
    if not rows:
        return 0
    start = words.known(worker.anonymous_at_start) or rows[0].inherited
    return max(0, min(start - rows[-1].inherited, rows[-1].private))


def on_write(evidence: Evidence) -> Said:
    for loader in (loader for loader in evidence.loaders if loader.forks and loader.workers):
        suspects = sorted(loader.workers, key=_copied, reverse=True)
        live = next((worker for worker in suspects if worker.ended is None), None)
        if live is not None and loader.census and _copied(live) >= _SUSPICIOUS:
            yield Probe("pagemap", live)
        probed = [worker for worker in suspects if worker.results.pagemap]
        worker = max(probed, key=lambda each: sum(copy.copied for copy in _copies(each, loader)), default=suspects[0])
        copies = _copies(worker, loader)
        copied = _copied(worker)
        explained = sum(copy.copied for copy in copies)
        if copied >= _LEAST and explained >= max(_SUSPICIOUS, copied / 5):
            yield from _proven(evidence, loader, worker, copies)
        elif copied >= (_LEAST_UNEXPLAINED if worker.seen_inside else _LEAST) and not heap_of(worker).used > 0.4:
            yield Ruling(("copy", loader.key), _suspected(loader, worker))
        elif not worker.seen_inside and ("copy", loader.key) not in evidence.standing:
            yield from _copied_before_attaching(evidence, loader, worker)


def _copies(worker: Member, loader: Loader) -> list[Copy]:
    shares = worker.results.pagemap.found.shares if worker.results.pagemap else {}
    holders = loader.census.holders if loader.census else []
    copies = [Copy(holder, shares[holder.path]) for holder in holders if shares.get(holder.path, 0) >= 0.02]
    return sorted(copies, key=lambda copy: -copy.copied)


def _proven(evidence: Evidence, loader: Loader, worker: Member, copies: list[Copy]) -> Said:
    named = [copy for copy in copies if copy.copied >= copies[0].copied / 4]
    size = sum(copy.size for copy in copies)
    share = sum(copy.copied for copy in copies) / size
    probed = worker.results.pagemap
    assert probed is not None  # it gave the copies
    # The probe gives the share once; the counters carry it forward to now.
    since = (words.known(probed.row.inherited - worker.last.inherited) or 0) / size
    share = min(1, share + max(0, since))
    final, rate = _course(loader, worker, share)
    each = worker.last.private + size * (final - share)
    remaining = sum(max(0, each - private) for private in sizing.private_of_workers(loader))
    driver = Driver(rate * size * len(loader.live_workers), remaining, slows=bool(loader.settings.shuffled), doubt=1.3)
    outlook = forecast([driver], evidence.last)
    if loader.live_workers:
        yield driver
    elif ("copy", loader.key) in evidence.standing:
        return

    names = words.listing([f"`{copy.holder.path}`" for copy in named])
    is_array = copies[0].holder.length is None
    why = "Writing to an inherited array copies its pages" if is_array else "Reading a Python object writes to its page"
    amount = words.size(sum(copy.size for copy in named))
    if not is_array:
        amount = f"{words.count(sum(copy.holder.length or 0 for copy in named), 'item')}, about {amount}"
    summary = f"Each worker is copying {names}. {amount}. {why}, and {worker.name} has copied {share:.0%} so far."
    facts = [
        f"{words.size(_copied(worker))} that {worker.name} inherited has become private. Its RSS does not show this."
    ]
    facts += [
        f"Of the sampled pages of `{copy.holder.path}`, {copy.share:.0%} were its alone at the last look."
        for copy in named[:4]
    ]
    if len(named) > 1:
        facts.append("Containers that were built together share pages, so reading one can copy the others.")
    if loader.settings.num_workers == 1:
        facts.append("With one worker, the trainer's own reads of these objects would look the same.")
    expected = in_words(outlook, evidence.last) + sizing.fit_sentence(evidence, loader, each)
    expected += " Copy a sample before changing it in place." if is_array else ""
    culprit = ", ".join(copy.holder.path for copy in named[:3])
    fixes = () if is_array else ("pack-lists",)
    severity = "critical" if sizing.severity(outlook) == "critical" else "warning"
    finding = Finding(
        "copy-on-write", severity, culprit, summary, tuple(facts), fixes, expected, loader.number, loader.rank
    )
    yield Ruling(("copy", loader.key), finding)


def _course(loader: Loader, worker: Member, share: float) -> tuple[float, float]:
    """The share that will be copied when the worker ends, and how much of the whole it copies a second now."""
    age = max(worker.last.time - worker.started, 1e-3)
    batches = sizing.worker_batches_per_epoch(loader)
    lifetimes = max(1, batches / max(worker.fetched, 1)) if batches else math.inf
    if not loader.settings.shuffled:
        return min(1, share * lifetimes), share / age
    left = max(1 - share, 1e-3)  # shuffled reads follow 1 - exp(-kn)
    return max(share, 1 - left**lifetimes), -math.log(left) / age * left


def _suspected(loader: Loader, worker: Member) -> Finding:
    copied = words.size(_copied(worker))
    summary = f"The workers are probably copying Python objects that they inherited: {copied} in {worker.name} so far."
    facts = [
        f"{copied} that {worker.name} inherited has become private, without adding to its size.",
        "Garbage collection, or a leak into heap that the trainer had freed, would look the same.",
    ]
    settle = f"`{worker.flame_command}` tells them apart: copying allocates nothing."
    if not worker.seen_inside:
        settle = _NEEDS_HOOK
    outlook = f"It cannot exceed the {words.size(worker.last.inherited)} that each still shares. {settle}"
    return Finding(
        "copy-on-write", "warning", None, summary, tuple(facts), ("pack-lists",), outlook, loader.number, loader.rank
    )


def _copied_before_attaching(evidence: Evidence, loader: Loader, worker: Member) -> Said:
    held = min(sizing.private_of_workers(loader), default=0)
    is_settled = evidence.now - worker.started > 5 and ("growth", loader.key) not in evidence.standing
    if is_settled and held >= _LEAST_UNEXPLAINED and worker.last.anonymous <= 1.1 * loader.trainer.last.anonymous:
        summary = f"Each worker holds {words.size(held)} or more of private memory, perhaps copied from the trainer."
        facts = (
            "It was private before loaderscope attached, and no worker is larger than the trainer.",
            "A cache or a buffer in each worker would look the same.",
        )
        where = (loader.number, loader.rank)
        yield Ruling(
            ("copy", loader.key), Finding("copy-on-write", "note", None, summary, facts, (), _NEEDS_HOOK, *where)
        )


def on_spawn(evidence: Evidence) -> Said:
    for loader in (loader for loader in evidence.loaders if loader.census and not loader.forks):
        assert loader.census is not None
        in_trainer = {holder.path: holder.bytes for holder in loader.census.holders}
        started = [worker for worker in loader.workers if worker.fetched]
        if not started or sum(in_trainer.values()) < _LEAST_SPAWNED:
            continue
        worker = next((worker for worker in started if worker.first_census), None)
        if worker is None or worker.first_census is None:
            yield Probe("census", started[-1], again=False)
            continue
        # The worker's own census, since a dataset may leave things behind when it is pickled.
        own = [holder for holder in worker.first_census.found.holders if not holder.mapped]
        copies = [holder for holder in own if in_trainer.get(holder.path, 0) >= holder.bytes / 2]
        size = sum(holder.bytes for holder in copies)
        if size >= _LEAST_SPAWNED and not (words.known(worker.anonymous_at_start) or GAP) < size * 0.7:
            yield Ruling(("copy", loader.key), _spawned(evidence, loader, worker, copies, size))


def _spawned(evidence: Evidence, loader: Loader, worker: Member, copies: list[Holder], size: float) -> Finding:
    named = [holder for holder in copies if holder.bytes >= size / 8] or copies[:1]
    method = loader.settings.start_method
    workers = loader.settings.num_workers
    names = words.listing([f"`{holder.path}`" for holder in named])
    summary = f"Each worker has its own copy of {names}, {words.size(size)}, because {method} sends the dataset whole."
    facts = [f"{worker.name.capitalize()} held {words.size(worker.anonymous_at_start)} before its first batch."]
    facts += [
        f"`{each.path}`, {words.size(each.bytes)}, is in the trainer and again in that worker." for each in named[:4]
    ]
    outlook = f"The {words.count(workers, 'worker')} hold {words.size(size * workers)} of copies. It does not grow."
    outlook += sizing.fit_sentence(evidence, loader, worker.last.private)
    fixes = tuple(dict.fromkeys("share-arrays" if holder.length is None else "pack-lists" for holder in named))
    culprit = ", ".join(holder.path for holder in named[:3])
    return Finding("spawn-copy", "warning", culprit, summary, tuple(facts), fixes, outlook, loader.number, loader.rank)
