"""Batches that are finished and wait to be used, or that the trainer never lets go."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from loaderscope.diagnosis import culprits, sizing
from loaderscope.diagnosis.evidence import Evidence, Loader, Probe, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.diagnosis.forecast import Driver, forecast, in_words
from loaderscope.diagnosis.trend import trend
from loaderscope.model import words
from loaderscope.model.actions import UNSENT_BATCHES
from loaderscope.model.words import MIB

_LEAST = 160 * MIB
_LEAST_KEPT = 32 * MIB
_DEFAULT_FACTOR = 2


def in_flight(evidence: Evidence) -> Iterator[Ruling | Probe | Driver]:
    for loader in (loader for loader in evidence.loaders if loader.live_workers and loader.in_flight_bytes.items):
        points = loader.in_flight_bytes.items
        queue = (loader.settings.prefetch_factor or _DEFAULT_FACTOR) * loader.settings.num_workers
        # A queue that is still filling grows too.
        moving = trend([point for point in points if point[0] > loader.queue_grew_at], _LEAST_KEPT)
        if moving.steady and moving.batches > queue:
            yield from _kept(evidence, loader, Driver(moving.rate, doubt=moving.doubt))
            continue
        shared = min(point[2] for point in points[-3:]) if len(points) >= 3 else 0
        kept = evidence.standing.get(("kept", loader.key))
        if (
            kept is not None
            and not evidence.ended
            and len(points) >= 3
            and shared < max(point[2] for point in points) / 4
        ):
            summary = "The trainer kept the batches that it received for a while, and has let them go."
            yield Ruling(
                ("kept", loader.key), dataclasses.replace(kept, severity="note", summary=summary, outlook=None)
            )
        censuses = [worker.results.census.found for worker in loader.live_workers if worker.results.census]
        holders = [holder for census in censuses for holder in census.holders]
        unsent = max((holder.bytes for holder in holders if holder.path == UNSENT_BATCHES), default=0)
        waiting = max(shared, unsent * len(loader.live_workers))
        is_large = waiting >= _LEAST or shared >= evidence.last.shm_size / 2
        if is_large and loader.queued >= queue / 2 and waiting > loader.most_in_flight:
            loader.most_in_flight = waiting
            yield Ruling(("prefetch", loader.key), _prefetched(evidence, loader, waiting, shared, queue))


def _prefetched(evidence: Evidence, loader: Loader, waiting: float, shared: float, queue: int) -> Finding:
    node = evidence.last
    factor = loader.settings.prefetch_factor or _DEFAULT_FACTOR
    crowds = waiting >= node.limit / 4 or shared >= node.shm_size / 2 or waiting >= max(node.total / 2, 2 * _LEAST)
    setting = f"prefetch_factor={factor}"
    summary = f"Batches that wait to be used take {words.size(waiting)}, because `{setting}` lets {queue} pile up."
    facts = [f"{words.count(loader.queued, 'finished batch')} were waiting when this was measured."]
    if shared >= waiting:
        facts.append(f"They lie in /dev/shm, of {words.size(node.shm_size)}, where RSS and PSS barely show them.")
    else:
        facts.append("They are not tensors, so they wait in the workers' own memory.")
    outlook = (
        "It does not grow further, but it scales with the workers and the batch size. "
        "The workers are ahead, so a shorter queue costs no speed."
    )
    fixes = tuple(f"prefetch={smaller}" for smaller in (1, _DEFAULT_FACTOR) if smaller < factor)
    severity = "warning" if factor > _DEFAULT_FACTOR or crowds else "note"
    return Finding(
        "prefetch-memory", severity, setting, summary, tuple(facts), fixes, outlook, loader.number, loader.rank
    )


def _kept(evidence: Evidence, loader: Loader, driver: Driver) -> Iterator[Ruling | Probe | Driver]:
    yield from (driver, Probe("census", loader.trainer), Ruling(("prefetch", loader.key), None))
    pile = next((pile for pile in culprits.piles(loader.trainer) if pile.added_descriptors > 0), None)
    node = evidence.last
    outlook = forecast([driver], evidence.last)
    where = f" in `{pile.path}`" if pile else ""
    summary = (
        f"The trainer keeps the batches that it receives{where}, and "
        f"shared memory grows by {words.size(driver.rate * 60)} a minute."
    )
    facts = [
        f"The segments that this loader's workers made now hold {words.size(loader.in_flight_bytes.items[-1][2])}."
    ]
    expected = in_words(outlook, node)
    if (left := words.known((node.shm_size - node.shm_used) / driver.rate)) is not None:
        expected += f" /dev/shm is full in about {words.duration(left)}."
    severity = "critical" if left is not None and left < 600 else sizing.severity(outlook)
    facts += [pile.sentence()] if pile else []
    expected += " Keep only what you need of a batch, and `.clone()` it."
    finding = Finding(
        "main-leak",
        severity,
        pile.path if pile else None,
        summary,
        tuple(facts),
        (),
        expected,
        loader.number,
        loader.rank,
    )
    yield Ruling(("kept", loader.key), finding)
