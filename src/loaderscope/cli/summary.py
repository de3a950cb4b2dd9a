"""The few lines that end `loaderscope run`."""

from __future__ import annotations

from pathlib import Path

from loaderscope import words
from loaderscope.diagnosis.review import findings_of
from loaderscope.store import requests
from loaderscope.store.reader import RunFolder

_MOST_FINDINGS = 3


def closing_lines(node_folder: Path) -> tuple[list[str], set[str]]:
    """The lines, and the causes of every finding that is more than a note."""
    run = RunFolder(node_folder.parent.parent)
    findings = findings_of(run)
    warnings = [finding for finding in findings if finding.severity != "note"]
    node = next((node for node in run.nodes if node.name == node_folder.name), None)
    end = node.latest.get("end") if node else None
    if node is None or end is None:
        stopped = node is None or node.status != "running"
        lines = [
            "the collector stopped early, so the run is incomplete." if stopped else "the run is still being written."
        ]
    else:
        peak, limit = words.size(end["peak_total"]), words.size(node.latest.get("limit", {}).get("bytes"))
        batches = f" {words.count(end['batches'] or 0, 'batch')} from {words.count(len(node.loaders), 'loader')}."
        took = words.duration(max(0, end["time"] - node.info["started"]))
        memory = "" if end["peak_total"] is None else f" Peak memory {peak} of {limit}."
        lines = [f"{node.status} after {took}.{memory}{batches * bool(node.loaders)}"]
        if not node.loaders and "batches" not in node.gaps:
            lines.append(str(requests.no_loader_yet(run)))
        elif not findings:
            lines.append("nothing was found wrong" + ("." if node.status == "finished" else " with its loaders."))
    lines += [finding.one_line() for finding in (warnings or findings)[:_MOST_FINDINGS]]
    lines.append(f"more with `loaderscope report {run.argument}` or `loaderscope serve {run.argument}`.")
    return lines, {warning.cause for warning in warnings}
