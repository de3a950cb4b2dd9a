"""A process that was killed: by what, while doing what, and after how much growth."""

from __future__ import annotations

import math
import signal
from collections.abc import Iterator

from loaderscope.diagnosis import culprits
from loaderscope.diagnosis.evidence import Death, Evidence, Member, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.model import words
from loaderscope.model.records import NodeRow
from loaderscope.model.words import MIB

CRASHES = (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGFPE, -signal.SIGILL)


def killed(evidence: Evidence) -> Iterator[Ruling]:
    for death in evidence.deaths:
        member = death.member
        subject = ("death", member.rank, member.loader.key if member.loader else None)
        if subject not in evidence.standing:  # the first of a loader's deaths is the one that matters
            before = [row for row in evidence.recent if row.time <= (member.ended or 0)] or [evidence.last]
            yield Ruling(subject, _finding(death, before[-1]))
    helper = evidence.killed_helper
    if evidence.succeeded or any(death.member is helper for death in evidence.deaths):
        yield Ruling("killed helper", None)
    elif helper is not None:
        summary = f"A child process that had used a loader (pid {helper.pid}) was killed by SIGKILL. The job went on."
        outlook = "Who sent the signal is unknown. If the script did, nothing is wrong."
        yield Ruling("killed helper", Finding("worker-killed", "note", None, summary, outlook=outlook))


def how_it_ended(code: int | None) -> str:
    if code is None:
        return "died, by a signal that is unknown"
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by {signal.Signals(-code).name if -code in set(signal.Signals) else f'signal {-code}'}"


def growth_sentence(member: Member) -> str:
    column = "private" if member.role == "worker" else "anonymous"
    sizes = [(row.time, size) for row in member.rows.items if math.isfinite(size := getattr(row, column))]
    if not sizes:
        return f"The memory of {member.name} is unknown."
    lowest = min(reversed(sizes), key=lambda point: point[1] // (4 * MIB))
    grown = sizes[-1][1] - lowest[1]
    held = f"{member.name.capitalize()} held {words.size(sizes[-1][1])} at the last sample"
    if grown < 16 * MIB:
        return f"{held}, and had not been growing. A jump after that sample would not show."
    return f"{held}, after growing by {words.size(grown)} in {words.duration(sizes[-1][0] - lowest[0])}."


def total_sentence(node: NodeRow) -> str:
    return f"The job last held {words.size(node.total)} of its limit of {words.size(node.limit)}."


def _finding(death: Death, node: NodeRow) -> Finding:
    member = death.member
    code = death.code
    loader = death.member.loader
    culprit = culprits.users_frame(death.frames)
    facts = []
    doing = ""
    if member.fetch is not None:
        doing = f" while fetching {culprits.samples(member.fetch.indices[:8], member.fetch.size)}"
        which = culprits.samples(member.fetch.indices, member.fetch.size)
        facts.append(f"It had begun to fetch {which}, and never finished.")
        if loader is not None:
            culprit = (
                culprit or f"{loader.settings.dataset}.{'__iter__' if loader.settings.iterable else '__getitem__'}"
            )
    elif member.hooked and loader is not None:
        facts.append("It was between fetches.")
    facts += [culprits.stack_sentence(death.frames)] if death.frames else []
    if death.oom_kills > 0:
        facts.append("The kernel's OOM counter rose at that time.")
        outlook = "It most likely ran out of memory. Use less, or ask for more."
    else:
        facts.append(
            "The kernel's OOM counter did not move." if death.oom_kills == 0 else "The kernel's OOM counter is unknown."
        )
        outlook = "Who sent the signal is unknown: a scheduler, a memory watchdog or a person could have."
    if code == -signal.SIGBUS:
        facts.append(f"/dev/shm had {words.size(node.shm_size - node.shm_used)} free of {words.size(node.shm_size)}.")
        outlook = "SIGBUS comes from a full /dev/shm, or from a mapped file that was cut short or became unreadable."
    elif code in CRASHES:
        outlook = "Native code crashed. Fetch those samples with num_workers=0 to reproduce it."
    elif code is not None and code > 0:
        outlook = "Something in it called exit, or it failed to start. The job's standard error may say why."
    facts += [growth_sentence(member), total_sentence(node)]
    summary = f"{member.name.capitalize()} (pid {member.pid}) {how_it_ended(code)}{doing}."
    number = loader.number if loader else None
    return Finding("worker-killed", "critical", culprit, summary, tuple(facts), (), outlook, number, member.rank)
