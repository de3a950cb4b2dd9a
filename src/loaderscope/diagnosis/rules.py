"""Running every rule over the evidence."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from loaderscope.diagnosis import finding
from loaderscope.diagnosis.causes import (
    caches,
    copies,
    cuda,
    deaths,
    descriptors,
    growth,
    hangs,
    limits,
    prefetch,
    speed,
    starts,
    wrong_data,
)
from loaderscope.diagnosis.evidence import Evidence, Probe, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.diagnosis.forecast import Driver, Forecast, forecast

RULES = (
    deaths.killed,
    hangs.stuck,
    wrong_data.shared_handles,
    wrong_data.duplicates,
    descriptors.leaked,
    cuda.in_workers,
    prefetch.in_flight,
    growth.in_workers,
    growth.in_trainers,
    copies.on_write,
    copies.on_spawn,
    caches.page_cache,
    limits.near,
    starts.slow,
    speed.starved,
)
_MOST_FINDINGS = 64
_CALM_SECONDS = 30


def judge(
    evidence: Evidence, guard: Callable[[], AbstractContextManager[None]] = nullcontext
) -> tuple[list[Finding], list[Probe], Forecast]:
    """Update `evidence.standing`. A finding stands until a rule has new grounds, so it does not flicker.

    Each rule runs inside `guard()`, so that one that fails need not silence the others.
    """
    probes = []
    drivers = []
    for rule in RULES:
        with guard():
            for said in rule(evidence):
                if isinstance(said, Probe):
                    probes.append(said)
                elif isinstance(said, Driver):
                    drivers.append(said)
                else:
                    _take(evidence, said)
    evidence.critical_at = {subject: at for subject, at in evidence.critical_at.items() if subject in evidence.standing}
    ahead = Forecast()
    with guard():
        ahead = forecast(drivers, evidence.last)
    return finding.ranked(list(evidence.standing.values())), probes, ahead


def _take(evidence: Evidence, judgement: Ruling) -> None:
    before = evidence.standing.get(judgement.subject)
    found = judgement.finding
    if found is not None and found.severity == "critical":
        evidence.critical_at[judgement.subject] = evidence.now
    if found is None:
        evidence.standing.pop(judgement.subject, None)
    elif before is None or before.cause != found.cause:
        evidence.standing[judgement.subject] = found
        if len(evidence.standing) > _MOST_FINDINGS:  # the oldest of the commonest cause gives way
            counts = collections.Counter(each.cause for each in evidence.standing.values())
            del evidence.standing[max(evidence.standing, key=lambda subject: counts[evidence.standing[subject].cause])]
    elif found.culprit is not None or before.culprit is None or found.severity == "note":
        # A forecast that hovers around the threshold must not toggle the severity.
        stays_critical = (before.severity, found.severity) == ("critical", "warning")
        stays_critical &= evidence.now < evidence.critical_at.get(judgement.subject, 0) + _CALM_SECONDS
        evidence.standing[judgement.subject] = (
            dataclasses.replace(found, severity="critical") if stays_critical else found
        )
