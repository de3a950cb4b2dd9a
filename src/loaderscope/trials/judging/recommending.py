"""From findings to the variants worth trying."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from loaderscope.diagnosis.finding import Finding
from loaderscope.fixes import registry
from loaderscope.model.errors import UsageError

_MOST_VARIANTS = 4


def about(findings: Sequence[Finding], loader: int, rank: int) -> list[Finding]:
    return [each for each in findings if each.loader in (None, loader) and each.rank in (None, rank)]


def reasons(findings: Sequence[Finding]) -> dict[str, Finding]:
    """Each recommended fix, with the first finding that asks for it. A stored name that is no fix is left out."""
    found: dict[str, Finding] = {}
    for finding in findings:
        for text in finding.fixes:
            try:
                specs = registry.parse(text)
            except UsageError:
                continue
            for spec in specs:
                found.setdefault(str(spec), finding)
    return found


def variants_for(findings: Sequence[Finding]) -> list[list[str]]:
    return [[fix] for fix in reasons(findings) if not held_back([fix])][:_MOST_VARIANTS]


def held_back(fixes: Iterable[str]) -> list[str]:
    """For each that is tried only when the user names it, why."""
    return [entry.only_by_name for entry in registry.described(fixes) if entry.only_by_name]
