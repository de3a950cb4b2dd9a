"""A loop that sits in `next()` far longer than any batch has taken."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from loaderscope.diagnosis import culprits, settings
from loaderscope.diagnosis.evidence import Evidence, Loader, Member, Probe, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.model import words

_PATIENCE = 18.0
_FIRST_BATCH_PATIENCE = 25.0
_WORKING_PATIENCE = 300.0
_TIMES_SLOWEST = 5
_PROBE_LEAD = 5.0


def stuck(evidence: Evidence) -> Iterator[Ruling | Probe]:
    for loader in evidence.loaders:
        subject = ("hang", loader.key)
        standing = evidence.standing.get(subject)
        if loader.waiting_since is None:
            if standing is not None and standing.severity != "note" and loader.received > loader.received_at_hang:
                summary = f"Loader {loader.number} stalled for a while, and then went on."
                yield Ruling(
                    subject, dataclasses.replace(standing, severity="note", summary=summary, outlook=None, fixes=())
                )
            continue
        waited = evidence.now - loader.waiting_since
        member = _holding_up(loader)
        is_first = not loader.epochs or not loader.epochs[-1].batches
        usual = max(
            _TIMES_SLOWEST * loader.slowest_wait, 2 * loader.slowest_first_wait * (is_first or loader.received < 8)
        )
        patience = max(_FIRST_BATCH_PATIENCE if not loader.received else _PATIENCE, usual)
        if waited > patience - _PROBE_LEAD:
            yield Probe("stack", member)
            yield from settings.check(loader)
        if waited > patience and loader.trainer.ended is None and (member.ended is None or standing is None):
            loader.received_at_hang = loader.received
            yield Ruling(subject, _finding(evidence, loader, member, waited, is_first))


def _holding_up(loader: Loader) -> Member:
    """The worker that has been on one fetch longest, or one that has not begun, or else the trainer itself."""
    workers = loader.live_workers
    fetching = [worker for worker in workers if worker.fetch is not None]
    if fetching:
        return min(fetching, key=lambda worker: worker.fetch.since if worker.fetch else 0)
    return next((worker for worker in workers if not worker.fetched), loader.trainer)


def _finding(evidence: Evidence, loader: Loader, member: Member, waited: float, is_first: bool) -> Finding:
    probe = member.results.stack
    frames = probe.found.frames if probe and probe.time > (loader.waiting_since or 0) else []
    culprit = culprits.users_frame(frames)
    recent = [row for row in member.rows.items if row.time > evidence.now - min(waited, 15) + 1] or [member.last]
    cpu = sum(words.known(row.cpu) or 0 for row in recent) / len(recent)
    read = words.known(recent[-1].all_read - recent[0].all_read) or 0
    doing = f"It is busy, on {cpu:.0%} of a core." if cpu > 0.1 else "It uses no CPU, so it is waiting for something."
    batch = "its first batch" if is_first else "a batch"
    where = f" in `{culprit}`" if culprit else ""
    facts = [f"The training loop has been inside `next()` for {words.duration(waited)}."]
    if member.fetch is not None:
        which = culprits.samples(member.fetch.indices, member.fetch.size)
        facts.append(
            f"{member.name.capitalize()} has been fetching {which} "
            f"for {words.duration(evidence.now - member.fetch.since)}."
        )
    elif member.role == "worker":
        facts.append(f"{member.name.capitalize()} has not begun its first fetch.")
    facts += [doing, culprits.stack_sentence(frames) if frames else "Its stack is unknown: it did not answer."]
    others = [
        each
        for each in loader.live_workers
        if each is not member and each.fetch and evidence.now - each.fetch.since > waited / 2
    ]
    facts += (
        [f"{words.listing([each.name for each in others]).capitalize()} has not finished a fetch either."]
        if others
        else []
    )
    gpu = list(evidence.gpu_utilisation)[-8:]
    facts += ["The GPU has been idle meanwhile."] if gpu and max(gpu) < 0.05 else []
    is_filling = read > 2**20 and recent[-1].anonymous - recent[0].anonymous > 2**20
    if is_first and is_filling and waited < _WORKING_PATIENCE:
        summary = (
            f"The loop has waited {words.duration(waited)} for {batch}, while {member.name} is still reading{where}."
        )
        return Finding("worker-hang", "note", culprit, summary, tuple(facts), (), None, loader.number, loader.rank)
    summary = f"{member.name.capitalize()} is stuck{where}. The loop has waited {words.duration(waited)} for {batch}."
    outlook = "The job waits until that call returns. `loaderscope stacks` shows every process."
    at_start = cpu <= 0.1 and loader.forks and member.role == "worker" and member.fetched < 2
    doubt = settings.doubt(loader, "start-method")
    if at_start:
        outlook += (
            " A lock that another thread held at the fork stays locked in the worker for ever; spawn avoids that."
        )
    if at_start and doubt:
        outlook += f" {doubt}"
    fixes = ("start-method=spawn",) if at_start and not doubt else ()
    return Finding(
        "worker-hang", "critical", culprit, summary, tuple(facts), fixes, outlook, loader.number, loader.rank
    )
