"""A job that is close to its memory limit, or to the size of /dev/shm."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from loaderscope.diagnosis import sizing
from loaderscope.diagnosis.evidence import Evidence, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.diagnosis.forecast import free_bytes
from loaderscope.model import words

_NEAR = 0.9
_AT = 0.97
_CLEAR = 0.6


def near(evidence: Evidence) -> Iterator[Ruling]:
    node = evidence.last
    used = 1 - free_bytes(node) / node.limit
    standing = evidence.standing.get("limit")
    # A machine that others have filled is not this job's fault.
    if (used >= _NEAR and node.total >= node.limit / 4) or (
        standing is None and any(d.oom_kills > 0 for d in evidence.deaths)
    ):
        yield Ruling("limit", _memory(evidence, used))
    elif (
        used < _CLEAR
        and standing is not None
        and not evidence.deaths
        and any(each.live_workers for each in evidence.loaders)
    ):
        summary = f"The job came close to its limit of {words.size(node.limit)} earlier, and is clear of it now."
        yield Ruling("limit", dataclasses.replace(standing, severity="note", summary=summary, outlook=None))
    if node.shm_used >= _NEAR * node.shm_size and node.shared >= node.shm_size / 4:
        summary = f"/dev/shm is nearly full: {words.size(node.shm_used)} of {words.size(node.shm_size)}."
        facts = (f"The job holds {words.size(node.shared)} of shared memory.",)
        outlook = (
            "When it is full, workers fail or die of SIGBUS. Enlarge it (`--shm-size` in Docker), or prefetch less."
        )
        yield Ruling("shm", Finding("near-limit", "warning", "/dev/shm", summary, facts, ("prefetch=1",), outlook))


def _memory(evidence: Evidence, used: float) -> Finding:
    node = evidence.last
    summary = f"The job holds {words.size(node.total)} of its limit of {words.size(node.limit)}."
    facts = [f"The limit is set by: {evidence.limit_source}. Page cache is not counted."]
    facts += [f"Other processes under the same limit hold {words.size(node.outside)}."] if node.outside > 2**26 else []
    facts += (
        ["The kernel has killed a process for lack of memory."] if any(d.oom_kills > 0 for d in evidence.deaths) else []
    )
    outlook = "A little more, and a process may be killed."
    fixes = []
    if evidence.limit_source == "--memory-limit":
        outlook = "loaderscope does not enforce this limit."
    loader = max(evidence.loaders, key=lambda each: sum(sizing.private_of_workers(each)), default=None)
    if loader is not None and (sizes := sizing.private_of_workers(loader)):
        outlook += sizing.fit_sentence(evidence, loader, max(sizes))
        fit = sizing.workers_that_fit(evidence, loader, max(sizes))
        fixes += [f"workers={fit}"] if fit and fit < len(sizes) else []
    severity = "critical" if used >= _AT else "warning"
    return Finding(
        "near-limit",
        severity,
        f"the limit set by {evidence.limit_source}",
        summary,
        tuple(facts),
        tuple(fixes),
        outlook,
    )
