"""A finding, and the causes in the order in which they rank."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from loaderscope.model import words
from loaderscope.model.events import StoredFinding

# Wrong data first, then what ends a job, then what fills memory, then what slows it. A symptom follows its causes.
CAUSES = (
    "worker-killed",
    "worker-hang",
    "shared-handle",
    "duplicate-samples",
    "fd-leak",
    "cuda-in-worker",
    "worker-leak",
    "main-leak",
    "copy-on-write",
    "stream-buffer",
    "allocator-retention",
    "spawn-copy",
    "prefetch-memory",
    "unexplained-growth",
    "page-cache",
    "rank-copy",
    "near-limit",
    "thread-oversubscription",
    "slow-worker-start",
    "rank-straggler",
    "input-bound",
)


@dataclass(frozen=True)
class Finding:
    cause: str
    severity: str
    culprit: str | None
    summary: str
    evidence: tuple[str, ...] = ()
    fixes: tuple[str, ...] = ()
    outlook: str | None = None
    """What will happen next, and what to do where no toggle does it."""
    loader: int | None = None
    rank: int | None = None

    def as_stored(self) -> StoredFinding:
        fields = asdict(self)
        fields.update(evidence=list(self.evidence), fixes=list(self.fixes))
        return StoredFinding(**fields)

    def one_line(self) -> str:
        """For standard error, where the collector and the launcher speak. `render.finding` draws the whole."""
        advice = f" Try: {', '.join(self.fixes)}." if self.fixes else ""
        return words.printable(f"{self.severity} ({self.cause}): {self.summary}{advice}")


def from_stored(stored: StoredFinding) -> Finding:
    return Finding(
        cause=stored.cause,
        severity=stored.severity,
        culprit=stored.culprit,
        summary=stored.summary,
        evidence=tuple(stored.evidence),
        fixes=tuple(stored.fixes),
        outlook=stored.outlook,
        loader=stored.loader,
        rank=stored.rank,
    )


def ranked(findings: list[Finding]) -> list[Finding]:
    """Root causes first. A kill for lack of memory, or a job that vanished, is a symptom of what came before."""
    out_of_memory = any(finding.cause == "near-limit" and finding.severity != "note" for finding in findings)

    def order(finding: Finding) -> tuple[bool, float]:
        position: float = CAUSES.index(finding.cause) if finding.cause in CAUSES else len(CAUSES)
        if finding.cause == "worker-killed" and (out_of_memory or finding.severity != "critical"):
            position = CAUSES.index("page-cache") + 0.5
        if finding.cause == "page-cache" and finding.severity == "note":
            position = -1  # the one note that explains growth which the user can still see
        return finding.severity == "note", position

    return sorted(findings, key=order)
