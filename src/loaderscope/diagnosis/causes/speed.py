"""A loop that waits for data: because workers fight over cores, or simply take too long."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

from loaderscope.diagnosis import culprits, settings, sizing
from loaderscope.diagnosis.evidence import Evidence, Loader, Member, Probe, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.model import words
from loaderscope.model.probes import ThreadLoad

_SUSPICIOUS = 0.2
_STARVED = 0.3
_RECOVERED = 0.1
_SHORTEST_SECONDS = 4.0
_FEWEST_BATCHES = 6
_HELD_UP = 0.7
"""A busy machine alone can keep a healthy loop inside `next()` for half of its time."""
_BUSY_THREAD = 0.3


class Waiting(NamedTuple):
    share: float
    """Of the whole time, spent waiting for a batch that was not finished. An epoch's first batch is left out."""
    unready: float
    seconds: float
    batches: float


def _waiting(loader: Loader) -> Waiting:
    rows = loader.pace
    if not rows:
        return Waiting(0, 0, 0, 0)
    seconds = max(rows[-1].time - rows[0].time + rows[0].seconds, sum(row.waited + row.stepped for row in rows))
    batches = sum(row.batches for row in rows)
    starved = [row.starved for row in rows]
    # One long stall is a stall, and not a slow loader.
    worst = max(row.wait_p99 if row.unready else 0 for row in rows)
    worst = min(worst, max(starved))
    return Waiting(
        (sum(starved) - worst) / max(seconds - worst, 1e-3),
        sum(row.unready for row in rows) / batches,
        seconds,
        batches,
    )


def starved(evidence: Evidence) -> Iterator[Ruling | Probe]:
    for loader in evidence.loaders:
        subject = ("starved", loader.key)
        waiting = _waiting(loader)
        readers = (loader.workers if loader.settings.num_workers else [loader.trainer]) or [loader.trainer]
        live = next((reader for reader in readers if reader.ended is None and reader.fetched), None)
        standing = evidence.standing.get(subject)
        if waiting.share >= _SUSPICIOUS and live is not None and loader.active:
            yield from (Probe("profile", live), Probe("threads", live))
            yield from settings.check(loader)
            if len(_busy_threads(live)) > 1:
                yield Probe("pools", live, again=False)
        if waiting.share >= _STARVED and waiting.seconds >= _SHORTEST_SECONDS and waiting.batches >= _FEWEST_BATCHES:
            if not any(reader.results for reader in readers) and standing is not None:
                continue
            crowded = _oversubscribed(evidence, loader, readers, waiting)
            if crowded is not None:
                yield Ruling(("threads", loader.key), crowded)
            yield Ruling(subject, _input_bound(evidence, loader, readers, waiting))
        elif (share := _held_up(loader, waiting)) >= _HELD_UP:
            yield Probe("stack", loader.trainer)
            yield Ruling(subject, _slow_hand_over(loader, share))
        elif (
            waiting.share < _RECOVERED and share < _HELD_UP / 2 and standing is not None and standing.severity != "note"
        ):
            summary = f"The loop waited for loader {loader.number} earlier, and no longer does."
            yield Ruling(
                subject, dataclasses.replace(standing, severity="note", summary=summary, outlook=None, fixes=())
            )
            yield Ruling(("threads", loader.key), None)


def _held_up(loader: Loader, waiting: Waiting) -> float:
    """The share of time inside `next()` for a typical batch, finished or not."""
    rows = [row for row in loader.pace if row.batches >= 3 and row.stepped > 0]
    if len(rows) < _SHORTEST_SECONDS or waiting.unready > _SUSPICIOUS or not loader.settings.num_workers:
        return 0
    return sum(row.wait_p50 * row.batches for row in rows) / waiting.seconds


def _slow_hand_over(loader: Loader, share: float) -> Finding:
    from loaderscope.adapters import pytorch  # it brings multiprocessing, which the collector seldom needs

    frames = loader.trainer.results.stack.found.frames if loader.trainer.results.stack else []
    depth = next((depth for depth, frame in enumerate(frames) if pytorch.is_loader_file(frame.file)), 0)
    culprit = culprits.users_frame([frame for frame in frames[:depth] if frame.user])
    summary = f"The loop spends {min(share, 1):.0%} of its time inside `next()`, although the batches are finished."
    facts = ["So the time goes to the trainer's own part: running the sampler, and receiving each batch."]
    facts += [f"A look at its stack found it in {culprit}."] if culprit else []
    outlook = "More workers will not help. Make the sampler cheaper, or collate each batch into a few large tensors."
    return Finding("input-bound", "warning", culprit, summary, tuple(facts), (), outlook, loader.number, loader.rank)


def _busy_threads(member: Member) -> list[ThreadLoad]:
    """Those that run, or want to, for a good part of the time."""
    threads = member.results.threads.found.threads if member.results.threads else []
    busiest = max((each.running for each in threads), default=0)
    return [each for each in threads if sum(each) >= _BUSY_THREAD and each.running >= busiest / 3]


def _oversubscribed(evidence: Evidence, loader: Loader, readers: list[Member], waiting: Waiting) -> Finding | None:
    worker = max(readers, key=lambda reader: (reader.results.has("pools"), len(_busy_threads(reader))))
    busy = _busy_threads(worker)
    cores = evidence.last.cores
    workers = sum(
        each.settings.num_workers
        for each in evidence.loaders
        if each is loader or (each.rank != loader.rank and each.number == loader.number)
    )
    pools = worker.results.pools.found.pools if worker.results.pools else []
    if len(busy) < 2 or not pools or not workers * len(busy) > cores:
        return None
    queued = sum(each.queued for each in busy) / sum(each.running + each.queued for each in busy)
    if queued < 0.25:
        return None
    setting, size = pools[0]
    summary = (
        f"{words.count(workers, 'worker')} with {len(busy)} busy threads each "
        f"fight over {words.count(cores, 'core')}. `{setting}` sizes the pool."
    )
    facts = [
        f"The busy threads of {worker.name} spent {queued:.0%} of their time queuing for a core.",
        f"The loop waits for data {waiting.share:.0%} of the time.",
    ]
    facts.append(f"Pools of more than one thread in it: {', '.join(f'{name} ({threads})' for name, threads in pools)}.")
    before = ", which must be set before Python starts" if setting.isupper() else ""
    outlook = f"One thread for each worker is usually much faster than {size}{before}."
    return Finding(
        "thread-oversubscription",
        "warning",
        setting,
        summary,
        tuple(facts),
        ("limit-threads",),
        outlook,
        loader.number,
        loader.rank,
    )


def _input_bound(evidence: Evidence, loader: Loader, readers: list[Member], waiting: Waiting) -> Finding:
    profiles = [result for reader in readers if (result := reader.results.profile) and result.found.lines]
    lines = max(profiles, key=lambda result: result.time).found.lines if profiles else []
    culprit = culprits.place(lines[0]) if lines else None
    if lines and lines[0].callers:
        culprit = f"{culprit}, called from {lines[0].callers[-1]}"
    standing = evidence.standing.get(("starved", loader.key))
    # Of two lines that take about as long, the one named first stays.
    if (
        standing
        and standing.culprit
        and any(
            standing.culprit.startswith(culprits.place(line)) and line.share > lines[0].share / 1.5 for line in lines
        )
    ):
        culprit = standing.culprit
    timed = [row for row in loader.pace if math.isfinite(row.fetch)]
    fetch, collate = (
        sum(getattr(row, name) for row in timed) / len(timed) if timed else None for name in ("fetch", "collate")
    )
    step = sum(row.stepped for row in loader.pace) / waiting.batches
    summary = f"The loop spends {waiting.share:.0%} of its time waiting for data." + (
        f" The slowest line is in `{culprit}`." if culprit else ""
    )
    facts = [
        f"That is over the last {words.duration(waiting.seconds)}, without the first batch of each epoch.",
        f"No batch was ready for {waiting.unready:.0%} of those {words.count(waiting.batches, 'request')}.",
    ]
    facts.append(
        f"A batch takes {words.duration(fetch)} to fetch and {words.duration(collate)} to collate; "
        f"a step takes {words.duration(step)}."
    )
    facts += [
        f"{line.share:.0%} of loading is at {culprits.place(line)}"
        + (f": `{line.source}`" if line.source else "")
        + "."
        for line in lines[:3]
        if line.share >= 0.1
    ]
    if gpu := evidence.gpu_utilisation:
        facts.append(f"The GPU is busy {sum(gpu) / len(gpu):.0%} of the time.")
    outlook, fixes = _more_workers(evidence, loader, readers, ((fetch or 0) + (collate or 0)) / max(step, 1e-4))
    return Finding("input-bound", "warning", culprit, summary, tuple(facts), fixes, outlook, loader.number, loader.rank)


def _more_workers(
    evidence: Evidence, loader: Loader, readers: list[Member], needed: float
) -> tuple[str, tuple[str, ...]]:
    """Never more than the allowed cores, and never without their cost."""
    workers = loader.settings.num_workers
    cores = words.known(evidence.last.cores)
    wanted = min(int((cores or 0) / evidence.ranks), math.ceil(needed) + 1)
    if wanted <= workers:
        return (
            (
                f"The job may use {words.count(cores or 0, 'core')}, so no more workers are advised. "
                "Make loading cheaper, or do it once beforehand."
            ),
            (),
        )
    if doubt := settings.doubt(loader, "workers"):
        return f"More workers could help. {doubt}", ()
    each = max(words.known(reader.last.private) or 0 for reader in readers) if workers else 0
    fit = sizing.workers_that_fit(evidence, loader, each)
    if fit is None:
        outlook = (
            f"{words.count(wanted, 'worker')} could help. Their cost in memory is unknown until a trial measures it."
        )
        return outlook, (f"workers={wanted}",)
    if (wanted := min(wanted, fit)) <= workers:
        return f"More workers, at {words.size(each)} each, would not fit in memory. Make loading cheaper.", ()
    cost = words.size(each * (wanted - workers))
    outlook = f"{words.count(wanted, 'worker')} could help, for about {cost} more memory. Or make loading cheaper."
    return outlook, (f"workers={wanted}",)
