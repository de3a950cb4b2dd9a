"""Open descriptors that only ever grow in number."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from loaderscope.diagnosis import culprits
from loaderscope.diagnosis.evidence import Evidence, Member, Probe, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.diagnosis.trend import Trend, points_of, trend
from loaderscope.model import words

_SUSPICIOUS = 24
_LEAST = 64
_IMMINENT_SECONDS = 3
_ERROR = '"Too many open files"'


def _opened(member: Member) -> float:
    begun = next((row for row in member.rows.items if row.fetched >= 1 or not member.seen_inside), member.last)
    return words.known(member.last.descriptors - begun.descriptors) or 0


def leaked(evidence: Evidence) -> Iterator[Ruling | Probe]:
    workers = [max(loader.workers, key=_opened) for loader in evidence.loaders if loader.workers]
    for member in evidence.trainers + workers:
        subject = ("descriptors", member.rank, member.loader.key if member.loader else None)
        standing = evidence.standing.get(subject)
        if _opened(member) < _SUSPICIOUS and standing is None:
            continue
        yield from (Probe("census", member), Probe("files", member))
        moving = trend(points_of(member, "descriptors"), _LEAST)
        # A job that dies of this often does so within seconds.
        exhausted = member.last.descriptors >= 0.8 * member.descriptor_limit and _opened(member) >= _LEAST
        if (moving.steady and _opened(member) >= _LEAST) or exhausted:
            yield Ruling(subject, _finding(member, moving))
        elif moving.levelled and standing is not None and standing.severity != "note" and not evidence.ended:
            most = max(words.known(row.descriptors) or 0 for row in member.rows.items)
            outlook = f"The number has stopped growing, at {most:,.0f} of an allowed {member.descriptor_limit:,.0f}."
            if most < member.descriptor_limit / 2:
                yield Ruling(subject, dataclasses.replace(standing, severity="note", outlook=outlook))


def _finding(member: Member, moving: Trend) -> Finding:
    pile = max(culprits.piles(member), key=lambda each: each.added_descriptors, default=None)
    pile = pile if pile and pile.added_descriptors > 0 else None
    kind, amount = member.results.files.found.kinds[0] if member.results.files else (None, 0)
    held = f"{member.name.capitalize()} has {member.last.descriptors:,.0f} open descriptors and keeps opening more"
    facts = [f"It gained {moving.grown:,.0f} in {words.duration(moving.seconds)}."] if moving.seconds else []
    facts += [f"At the last look, {amount:,} of them were {kind}."] if kind else []
    facts += [pile.sentence()] if pile else []
    advice = "Close each one after use."
    if kind == "shared memory":
        advice = "Each tensor from a worker holds one for as long as it lives, so `.clone()` what you keep."
    limit = member.descriptor_limit
    left = words.known((limit - member.last.descriptors) / moving.rate) if moving.rate > 0 else None
    outlook = advice
    if (left is not None and left < _IMMINENT_SECONDS) or member.last.descriptors >= 0.95 * limit:
        # The last reading of a job that died of this looks so, and a forecast would be out of date.
        left = 0
        outlook = f"That is close to its limit of {limit:,.0f}, where it fails with {_ERROR}. {advice}"
    elif left is not None:
        span = f"{words.duration(left / moving.doubt)} to {words.duration(left * moving.doubt)}"
        outlook = f"At this pace it reaches its limit of {limit:,.0f} in {span}, and fails with {_ERROR}. {advice}"
    summary = f"{held}. `{pile.path}` holds them." if pile else f"{held}."
    severity = "critical" if left is not None and left < 600 else "warning"
    folder = kind if kind and kind.startswith("files") else None
    culprit = pile.path if pile else folder
    number = member.loader.number if member.loader else None
    return Finding("fd-leak", severity, culprit, summary, tuple(facts), (), outlook, number, member.rank)
