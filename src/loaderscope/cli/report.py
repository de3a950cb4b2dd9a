"""`loaderscope report`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from loaderscope.cli import output
from loaderscope.diagnosis.finding import from_json
from loaderscope.model import words
from loaderscope.render.finding import as_text, lay_out
from loaderscope.store.secrets import MASK

_MOST_ROWS = 24


def command(
    run: output.RunArgument = None,
    json: output.JsonOption = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write one offline file with plots.")] = None,
) -> None:
    """Show a run's findings and figures."""
    from loaderscope.diagnosis.coverage import blind_spots
    from loaderscope.diagnosis.report import report
    from loaderscope.store.reader import RunFolder

    folder = RunFolder(run)
    document = report(folder)
    if html is not None:
        from loaderscope.render.html_report import html_report

        output.save(html, html_report(folder))
    if json:
        output.as_json(document)
    elif html is not None:
        output.line(f"Wrote {html}")
    else:
        output.line(f"{document['run']}: {document['status']}", "bold")
        output.line(document["command"], "dim")
        attached = any(node.about.mode == "attach" for node in folder.nodes)
        if unseen := blind_spots(folder):
            output.line()
            output.line(" ".join(unseen), "yellow")
        elif not document["findings"]:
            output.line()
            if document["status"] not in ("running", "finished"):
                output.line("Nothing was found wrong with its loaders. The job's own output may say how it ended.")
            else:
                output.line("Nothing was found from outside." if attached else "Nothing was found wrong.", "green")
        typed = "COMMAND" if MASK in folder.command else folder.command
        target = f"-- {typed}" if attached else shlex.quote(run) if run else ""
        _print_findings(document["findings"], target)
        _print_figures(document)


def _print_findings(findings: list[dict[str, Any]], target: str = "") -> None:
    """`target` is what `loaderscope try` needs to reach the job."""
    for finding in findings:
        output.line()
        for line in as_text(lay_out(from_json(finding), target)):
            output.line(line.text, line.style, line.indent)


def _print_figures(document: dict[str, Any]) -> None:
    memory = document["memory"]
    total, limit, rss = (words.size(memory[f"{name}_bytes"]) for name in ("peak_total", "limit", "peak_summed_rss"))
    output.line()
    if memory["peak_summed_rss_bytes"] is None:
        output.line("No memory has been sampled.")
    else:
        output.line(f"Peak total {total} of a limit of {limit}. Summed RSS, as htop shows it, peaked at {rss}.")
    if document["loaders"]:
        output.line()
        headings = ["Rank", "Loader", "Dataset", "Made at", "Workers", "Batches", "Waiting", "Wait p50", "p95", "p99"]
        _table(headings, [_loader_row(loader) for loader in document["loaders"]])
    if document["processes"]:
        output.line()
        _table(["Host", "Rank", "Process", "Starts", "Peak private", "Peak RSS"], _process_rows(document["processes"]))
    output.line()
    for what, why in list(dict.fromkeys((gap["what"], gap["why"]) for gap in document["gaps"]))[:_MOST_ROWS]:
        output.line(f"Not measured ({what}): {why}", "dim")


def _table(headings: list[str], rows: list[list[object]]) -> None:
    output.table(headings, rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        output.line(f"… and {len(rows) - _MOST_ROWS:,} more, which --json lists.", "dim")


def _loader_row(loader: dict[str, Any]) -> list[object]:
    share = words.UNKNOWN if loader["waiting_share"] is None else f"{loader['waiting_share']:.0%}"
    waits = [words.duration(wait and wait / 1000) for wait in loader["wait_ms"].values()]
    named = [loader[name] for name in ("rank", "loader", "dataset", "created_at", "num_workers")]
    return [*named, words.UNKNOWN if loader["batches"] is None else f"{loader['batches']:,}", share, *waits]


def _process_rows(processes: list[dict[str, Any]]) -> list[list[object]]:
    """A worker that restarts each epoch is one row."""
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for process in sorted(processes, key=lambda each: (each["rank"] is None, each["rank"] or 0)):
        name = (
            f"loader {process['loader']}, worker {process['worker']}"
            if process["role"] == "worker"
            else process["role"]
        )
        groups.setdefault((process["host"], process["rank"], name), []).append(process)
    return [
        [*key, len(group), *(words.size(_peak(group, column)) for column in ("peak_private_bytes", "peak_rss_bytes"))]
        for key, group in groups.items()
    ]


def _peak(processes: list[dict[str, Any]], column: str) -> int | None:
    return max((process[column] for process in processes if process[column] is not None), default=None)
