"""What can be said of a node whose collector never wrote an ending. It reads only the last samples."""

from __future__ import annotations

import math

from loaderscope.diagnosis import rules
from loaderscope.diagnosis.causes import deaths
from loaderscope.diagnosis.evidence import Evidence, Member
from loaderscope.diagnosis.finding import Finding
from loaderscope.model import records, words
from loaderscope.model.events import LimitEvent
from loaderscope.model.records import NodeRow, ProcessRow
from loaderscope.store.reader import NodeFolder

_LAST_SECONDS = 600


def vanished(node: NodeFolder) -> list[Finding]:
    totals = [NodeRow(*row) for row in node.read(records.NODE, most=512)[-512:].tolist()]
    last = totals[-1] if totals else NodeRow(node.about.started)
    members = _last_seen(node, last.time)
    facts = [f"The last sample was taken {words.duration(max(0, last.time - node.about.started))} into the run."]
    counts = [row.oom_kills for row in totals if math.isfinite(row.oom_kills)]
    if counts and counts[-1] > counts[0]:
        facts.append("The kernel's OOM counter had risen before that.")
    else:
        before = "had not moved until then; after that it" if counts else ""
        facts.append(f"The kernel's OOM counter {before} is unknown.".replace("  ", " "))
    facts.append(deaths.total_sentence(last))
    if members:
        facts.append(deaths.growth_sentence(max(members, key=_grown)))
    for member in [member for member in members if math.isfinite(member.last.fetch_age)][:4]:
        index = words.known(member.last.fetch_index)
        batch = "a batch" if index is None else f"the batch that begins with sample {index:.0f}"
        facts.append(
            f"{member.name.capitalize()} had been fetching {batch} for {words.duration(member.last.fetch_age)}."
        )
    summary = f"The record of {node.host} breaks off without an ending. What ended it, and by which signal, is unknown."
    outlook = (
        "A scheduler's kill of the whole job, a container running out of memory and a node going down all look like "
        "this, and so does a kill of the collector alone. The scheduler's log or `dmesg` can tell."
    )
    found = [Finding("worker-killed", "warning", None, summary, tuple(facts), (), outlook)]
    # A sudden rise can reach the limit between two judgements of the collector.
    limit = node.newest(LimitEvent)
    evidence = Evidence(now=last.time, limit_source=limit.source if limit else words.UNKNOWN)
    evidence.node.add(last)
    return found + (rules.judge(evidence)[0] if last.limit > 0 else [])


def _grown(member: Member) -> float:
    column = "private" if member.role == "worker" else "anonymous"
    return words.known(getattr(member.last, column) - getattr(member.rows.items[0], column)) or 0


def _last_seen(node: NodeFolder, end: float) -> list[Member]:
    members: dict[int, Member] = {}
    for values in node.read(records.PROCESS, end - _LAST_SECONDS, most=10_000).tolist():
        row = ProcessRow(*values)
        info = node.processes.get(row.process)
        if info is not None and info.ended is None:
            if row.process not in members:
                members[row.process] = Member(info.key, info.pid, info.started, info.role, worker=info.worker)
            members[row.process].rows.add(row)
    return list(members.values())
