"""Memory that a process newly takes: a leak, freed heap that is kept, a stream's read-ahead, or none of these."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

from loaderscope.diagnosis import culprits, sizing
from loaderscope.diagnosis.causes import streams
from loaderscope.diagnosis.culprits import Pile
from loaderscope.diagnosis.evidence import Evidence, Loader, Member, Probe, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.diagnosis.forecast import Driver, forecast, in_words
from loaderscope.diagnosis.trend import SHORTEST_SECONDS, Trend, points_of, trend
from loaderscope.model import words
from loaderscope.model.actions import UNSENT_BATCHES
from loaderscope.model.events import Subject
from loaderscope.model.records import GAP
from loaderscope.model.words import MIB

SUSPICIOUS = 12 * MIB
LEAST = 32 * MIB
_LEAST_UNEVEN = 96 * MIB
_TYPICAL_BLOCK = 128
Said = Iterator[Ruling | Probe | Driver]


class Heap(NamedTuple):
    """How the allocators' own figures changed, each as a share of the process's growth in the same time."""

    used: float = GAP
    free: float = GAP
    arrow: float = GAP
    python: float = GAP


def heap_of(member: Member, since: float = 0) -> Heap:
    vitals = [each for each in member.vitals.items if math.isfinite(each.anonymous)]
    vitals = (
        [each for each in vitals if each.time >= since] if sum(each.time >= since for each in vitals) > 1 else vitals
    )
    if len(vitals) < 2 or (grown := vitals[-1].anonymous - vitals[0].anonymous) < SUSPICIOUS:
        return Heap()
    used, free, arrow, blocks = (now - then for now, then in zip(vitals[-1][2:], vitals[0][2:], strict=True))
    return Heap(used / grown, free / grown, arrow / grown, blocks * _TYPICAL_BLOCK / grown)


def in_workers(evidence: Evidence) -> Said:
    for loader in evidence.loaders:
        suspects = sorted(loader.workers, key=_taken, reverse=True)
        live = next((worker for worker in suspects if worker.ended is None), None)
        if live is not None and _taken(live) >= SUSPICIOUS:
            yield Probe("census", live)
            if loader.settings.iterable:
                yield Probe("files", live)
        if suspects and _taken(suspects[0]) >= LEAST:
            # Probes follow one worker. Where they grow alike, that is the one to judge.
            alike = [worker for worker in suspects if _taken(worker) >= 0.6 * _taken(suspects[0])]
            worker = max(alike, key=lambda each: each.results.census.row.fetched if each.results.census else 0)
            yield from _judge(evidence, worker, loader, ("growth", loader.key))


def in_trainers(evidence: Evidence) -> Said:
    for trainer in (trainer for trainer in evidence.trainers if trainer.rows.items):
        begun = [value for _, batches, value in points_of(trainer, "anonymous") if batches >= 1]
        if begun and trainer.last.anonymous - begun[0] >= SUSPICIOUS:
            yield Probe("census", trainer)
        yield from _judge(evidence, trainer, None, ("growth", "trainer", trainer.rank))


def _column(member: Member) -> str:
    """A leak into heap that the parent had freed adds no page: it only makes inherited ones private."""
    return "private" if member.role == "worker" and heap_of(member).used > 0.6 else "anonymous"


def _taken(worker: Member) -> float:
    if not worker.rows.items or worker.hooked != worker.seen_inside:
        return 0
    start = words.known(worker.anonymous_at_start) or worker.rows.items[0].anonymous
    fresh = words.known(max(row.anonymous for row in worker.rows.items[-24:]) - start) or 0
    vitals = worker.vitals.items
    return max(fresh, words.known(vitals[-1].malloc_used - vitals[0].malloc_used) or 0 if vitals else 0)


def _judge(evidence: Evidence, member: Member, loader: Loader | None, subject: Subject) -> Said:
    column = _column(member)
    moving = trend(points_of(member, column), LEAST)
    piles = culprits.piles(member)
    needed = max(SUSPICIOUS / 2, 0.25 * (words.known(culprits.grown_between_censuses(member, column)) or 0))
    pile = next((pile for pile in piles if pile.added >= needed), None)
    standing = evidence.standing.get(subject)
    if pile is not None and pile.path == UNSENT_BATCHES:
        return  # the prefetch rule speaks of this
    if loader and loader.settings.iterable and not (moving.steady and pile and not streams.is_buffer(pile)):
        buffering = streams.buffering(evidence, member, loader, _taken(member), moving, pile)
        if buffering is not None:
            yield Ruling(subject, buffering)
            return
        if standing is not None and standing.cause == "stream-buffer":
            return
    # Freed heap is kept in fits and starts. So is a leak, when a container is filled in large steps.
    heap = heap_of(member)
    is_uneven = moving.late >= _LEAST_UNEVEN and not moving.levelled and moving.seconds >= SHORTEST_SECONDS
    is_uneven &= (heap.free > 0.5 and heap.used < 0.2) or (pile is not None and pile.added >= moving.late / 2)
    if (moving.steady or is_uneven) and member.ended is None:
        yield _driver(member, loader, moving, pile)
    if (moving.steady or is_uneven) and not _awaits_probes(evidence, member, moving):
        if member.ended is None or standing is None:
            yield Ruling(subject, _explain(evidence, member, loader, moving, pile, piles))
    elif moving.levelled and standing is not None and standing.severity != "note":
        if standing.cause == "allocator-retention" and moving.grown >= _LEAST_UNEVEN:
            return  # the memory is still held, and a trim would return it
        summary = f"Memory in {member.name} grew by {words.size(moving.grown)}, and is levelling off."
        outlook = "A cache that has filled looks like this. This becomes a warning again if the growth resumes."
        yield Ruling(
            subject, dataclasses.replace(standing, severity="note", summary=summary, outlook=outlook, fixes=())
        )


def _awaits_probes(evidence: Evidence, member: Member, moving: Trend) -> bool:
    """A moment's wait spares the user a first finding that names the wrong cause."""
    is_probed = member.results.census is not member.first_census
    return member.seen_inside and member.ended is None and not is_probed and moving.seconds < 15 and not evidence.ended


def _peak_growth(member: Member, loader: Loader | None, moving: Trend, pile: Pile | None) -> float:
    """What is still to come before a cache is full, or before the worker is replaced."""
    remaining = math.inf
    if pile is not None and pile.holder.bound and pile.holder.length:
        remaining = pile.holder.bytes * (pile.holder.bound / pile.holder.length - 1)
    if loader is not None and member.seen_inside and (batches := sizing.worker_batches_per_epoch(loader)):
        remaining = min(remaining, max(0, batches - member.fetched) * moving.grown / moving.batches)
    return remaining


def _driver(member: Member, loader: Loader | None, moving: Trend, pile: Pile | None) -> Driver:
    # The other workers count by how much they have grown, since one alone may leak.
    together = [each for each in loader.workers if abs(each.last.time - member.last.time) < 5] if loader else []
    peers = max(1, sum(map(_taken, together)) / _taken(member)) if together else 1
    doubt = moving.doubt if moving.steady else 2
    return Driver(moving.rate * peers, _peak_growth(member, loader, moving, pile) * peers, doubt=doubt)


def _explain(
    evidence: Evidence, member: Member, loader: Loader | None, moving: Trend, pile: Pile | None, piles: list[Pile]
) -> Finding:
    heap = heap_of(member, member.last.time - moving.seconds)
    driver = _driver(member, loader, moving, pile)
    outlook = forecast([driver], evidence.last)
    severity = sizing.severity(outlook)
    expected = in_words(outlook, evidence.last)
    who = "The trainer" if loader is None else member.name.capitalize()
    pace = f"{words.size(moving.rate * 60)} a minute"
    facts = [
        f"{who} grew {'steadily' if moving.steady else 'in steps'}, by "
        f"{words.size(moving.grown)} in {words.duration(moving.seconds)}."
    ]
    facts += _heap_sentences(heap)
    if loader is not None and member.seen_inside:
        each = member.last.private + _peak_growth(member, loader, moving, pile)
        restarts = "" if loader.settings.persistent_workers else " Workers start afresh each epoch."
        expected += restarts + sizing.fit_sentence(evidence, loader, each)
    fixes: tuple[str, ...] = (
        ("recycle-workers",) if loader and member.seen_inside and not loader.settings.iterable else ()
    )
    if pile is None and heap.free > 0.5 and not heap.used > 0.35:
        pile = max(piles, key=lambda each: (each.holder.tensors > 0, each.added_items), default=None)
        pile = pile if pile and pile.added_items else None
        cause = "allocator-retention"
        fixes = ("trim-heap",)
        pinned = f" The small objects kept in `{pile.path}` are the likely reason." if pile else ""
        summary = f"{who} grows by {pace} because malloc keeps memory that has been freed.{pinned}"
        expected += " Keep plain numbers (`.item()`) rather than small tensors, or set MALLOC_MMAP_THRESHOLD_=131072."
    elif pile := pile or next((each for each in piles if each.holder.graph and each.added_items), None):
        cause = "leak"
        summary = f"{who} keeps adding to `{pile.path}`, and grows by {pace}."
        if pile.holder.graph:
            facts.append("It keeps autograd graphs alive. Store `.item()` or `.detach()` instead.")
        if pile.holder.bound:
            facts.append(f"It is bounded at {words.count(pile.holder.bound, 'item')}.")
            if outlook.soonest is None:
                severity = "note"
                fixes = ()
                summary = f"{who} is filling the bounded cache `{pile.path}`."
        elif not pile.holder.graph:
            expected += " Bound it, or keep less in it."
    elif max(words.known(share) or 0 for share in (heap.used, heap.arrow, heap.python)) > 0.5:
        cause = "leak"
        summary = f"{who} allocates {pace} that it does not free."
        facts.append("No container that the census reached accounts for it, so native code may hold it.")
        expected += f" `{member.flame_command}` shows the line that allocates it."
    elif not member.seen_inside:
        cause = "unexplained-growth"
        summary = f"{who} grows by {pace}: a leak, or freed memory that malloc keeps."
        expected += " From outside these look alike. Start the job with `loaderscope run` to tell them apart."
    else:
        cause = "unexplained-growth"
        summary = f"{who} grows by {pace}, and no allocator or container accounts for it."
        expected += f" Next, run `{member.flame_command} --native`, which also sees memory that is mapped directly."
    if cause == "leak":
        cause = "main-leak" if loader is None else "worker-leak"
    facts += [pile.sentence()] if pile else []
    number = loader.number if loader else None
    return Finding(
        cause, severity, pile.path if pile else None, summary, tuple(facts), fixes, expected, number, member.rank
    )


def _heap_sentences(heap: Heap) -> list[str]:
    sentences = []
    if math.isfinite(heap.used):
        used, free = (f"{min(1, max(0, share)):.0%}" for share in (heap.used, heap.free))
        sentences.append(f"By malloc's own count, {used} of the growth is in use and {free} is freed but kept.")
    if heap.arrow > 0.2:
        sentences.append(f"Arrow's pool holds {min(1, heap.arrow):.0%} of it.")
    return sentences
