"""Faults that change what the model is trained on, without an error."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator

from loaderscope.diagnosis.evidence import PROVING_MOVES, Evidence, Loader, MovedFile, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.model import words

_FEWEST_SAMPLES = 16
_FEWEST_COMMON = 12


def shared_handles(evidence: Evidence) -> Iterator[Ruling]:
    for loader in evidence.loaders:
        owners = loader.census.numbers | loader.census.files if loader.census else {}
        moved = loader.moved_files.values()
        proven = [file for file in moved if file.by_workers >= PROVING_MOVES]
        held = [file for file in moved if file.descriptor in owners]
        likely = [file for file in held if file.has_unknown_mover and file.moves >= PROVING_MOVES]
        if proven or likely:
            yield Ruling(("handle", loader.key), _shared(loader, proven or likely, owners, is_proven=bool(proven)))


def _shared(loader: Loader, files: list[MovedFile], owners: dict[int, str], *, is_proven: bool) -> Finding:
    names = [owners.get(file.descriptor) or os.path.basename(file.path) for file in files]
    listed = words.listing([f"`{name}`" for name in dict.fromkeys(names)])
    summary = (
        f"The workers share one read position in {listed}, which was opened before they forked. Their reads can mix."
    )
    facts = [f"The trainer's offset in {file.path} moved while the workers were reading." for file in files[:3]]
    facts.append("The workers' offsets move with it, so one worker's seek can land between another's seek and read.")
    if not is_proven:
        facts.append("Who moved it was not seen. The trainer reading it for itself would look the same.")
    if loader.workers_share_lock:
        summary = f"The workers share one read position in {listed}. They also share a lock, which may guard it."
        facts.append("Whether that lock is held from each seek to the end of its read was not seen.")
    outlook = (
        "Some samples will be wrong or fail to decode, often silently, unless a "
        "lock between processes guards each read. Open the file in each worker."
    )
    culprit = ", ".join(list(dict.fromkeys(names))[:3])
    return Finding(
        "shared-handle",
        "critical" if is_proven and loader.workers_share_lock is False else "warning",
        culprit,
        summary,
        tuple(facts),
        ("reopen-files",),
        outlook,
        loader.number,
        loader.rank,
    )


def duplicates(evidence: Evidence) -> Iterator[Ruling]:
    for loader in evidence.loaders:
        taken = sum(map(len, loader.digests.values()))
        if taken == loader.digests_judged:
            continue
        loader.digests_judged = taken
        streams = sorted(
            (worker, digests) for worker, digests in loader.digests.items() if len(digests) >= _FEWEST_SAMPLES
        )
        alike = []
        for (first, ours), (second, theirs) in itertools.pairwise(streams):
            size = min(len(ours), len(theirs))
            if common := _common(ours[:size], theirs[:size], bool(loader.settings.iterable)):
                alike.append((first, second, common, size))
        # Of many workers that draw their shards at random, two may well begin alike.
        if alike and len(alike) >= (loader.settings.num_workers - 1) / 2:
            yield Ruling(("duplicates", loader.key), _duplicated(loader, *alike[0]))


def _common(ours: list[int], theirs: list[int], iterable: bool) -> int:
    """Data that repeats by nature repeats within a worker as much as between two, and does not count."""
    repeats = len(ours) - len(set(ours)) + len(theirs) - len(set(theirs))
    in_step = len({mine for mine, other in zip(ours, theirs, strict=True) if mine == other})
    if in_step >= 0.9 * len(set(ours)) and in_step >= max(_FEWEST_COMMON, len(ours) * (0.1 if iterable else 0.9)):
        return in_step
    common = len(set(ours) & set(theirs))
    return common if iterable and common >= _FEWEST_COMMON and common > 5 * repeats else 0


def _duplicated(loader: Loader, first: int, second: int, common: int, size: int) -> Finding:
    workers = loader.settings.num_workers
    facts = (
        f"Among the first {size:,} samples of workers {first} and {second}, {common:,} different ones came from both.",
    )
    ours, theirs = (set(loader.first_files.get(worker, ())) for worker in (first, second))
    if (
        ours - theirs
        and theirs - ours
        and loader.digests[first][:_FEWEST_SAMPLES] == loader.digests[second][:_FEWEST_SAMPLES]
    ):
        summary = f"Workers {first} and {second} read different files, but those begin with the same samples."
        outlook = "The loader does split its input. Check whether the data was written twice."
        return Finding("duplicate-samples", "note", None, summary, facts, (), outlook, loader.number, loader.rank)
    if loader.settings.iterable:
        culprit = f"{loader.settings.dataset}.__iter__"
        summary = f"The workers yield the same samples: each runs `{culprit}` over all of the data."
        outlook = f"An epoch repeats each sample up to {workers} times. Split the stream by `get_worker_info().id`."
    else:
        culprit = f"{loader.settings.dataset}.__getitem__"
        summary = f"`{culprit}` gives the same samples in each worker, although their indices differ."
        outlook = (
            "A random generator that the dataset owns is the usual reason: "
            "each worker gets a copy in the same state. Seed it from `get_worker_info().seed`."
        )
    return Finding("duplicate-samples", "critical", culprit, summary, facts, (), outlook, loader.number, loader.rank)
