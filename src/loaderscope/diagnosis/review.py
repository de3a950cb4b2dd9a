"""A reader's findings: what each collector concluded, plus what only hindsight or several nodes can show."""

from __future__ import annotations

from loaderscope.diagnosis import finding
from loaderscope.diagnosis.finding import Finding
from loaderscope.store.reader import RunFolder


def findings_of(run: RunFolder) -> list[Finding]:
    """Ranked, the root cause first. Call `run.refresh()` before for the newest."""
    found = [
        finding.from_json(stored)
        for node in run.nodes
        for stored in node.latest.get("findings", {}).get("findings", ())
    ]
    return finding.ranked(found)
