"""`loaderscope compare`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any

import typer

from loaderscope.cli import output
from loaderscope.model import words
from loaderscope.store.home import newest_attempt

Report = dict[str, Any]
_Run = Annotated[str, typer.Argument(metavar="RUN", help="A run folder or a listed run's name.", parser=newest_attempt)]


def _peak(role: str) -> Callable[[Report], float | None]:
    def peak(report: Report) -> float | None:
        sizes = [each["peak_private_bytes"] for each in report["processes"] if each["role"] == role]
        return max(filter(None, sizes), default=None)

    return peak


def _busiest(report: Report) -> Report:
    """The loader that made the most batches, which is the training loader as a rule."""
    return max(report["loaders"], key=lambda loader: loader["batches"] or 0, default={"wait_ms": {}})


_FIGURES: dict[str, tuple[str, Callable[[Report], float | None], Callable[[float], str]]] = {
    "peak_total_bytes": ("Peak total", lambda report: report["memory"]["peak_total_bytes"], words.size),
    "worker_private_bytes": ("Largest worker, private", _peak("worker"), words.size),
    "num_workers": ("Workers", lambda report: _busiest(report).get("num_workers"), "{:,}".format),
    "batches": ("Batches", lambda report: _busiest(report).get("batches"), "{:,}".format),
    "batches_per_second": (
        "Batches a second",
        lambda report: _busiest(report).get("batches_per_second"),
        "{:,.1f}".format,
    ),
    "waiting_share": ("Waiting", lambda report: _busiest(report).get("waiting_share"), "{:.0%}".format),
    "wait_p50_ms": (
        "Wait, p50",
        lambda report: _busiest(report)["wait_ms"].get("p50"),
        lambda ms: words.duration(ms / 1000),
    ),
    "wait_p99_ms": (
        "Wait, p99",
        lambda report: _busiest(report)["wait_ms"].get("p99"),
        lambda ms: words.duration(ms / 1000),
    ),
}


def command(before: _Run, after: _Run, json: output.JsonOption = False) -> None:
    """Set two runs side by side."""
    from loaderscope.diagnosis.coverage import blind_spots
    from loaderscope.diagnosis.report import report
    from loaderscope.store.reader import RunFolder

    runs = [RunFolder(name) for name in (before, after)]
    reports = [report(run) for run in runs]
    figures = {key: [read(each) for each in reports] for key, (_, read, _) in _FIGURES.items()}
    causes = [dict.fromkeys(each["cause"] for each in one["findings"] if each["severity"] != "note") for one in reports]
    if json:
        gone, new = ([cause for cause in ours if cause not in theirs] for ours, theirs in (causes, causes[::-1]))
        output.as_json({"format": 1, "runs": reports, "figures": figures, "gone": gone, "new": new})
        return
    rows: list[list[object]] = [["Status", *(each["status"] for each in reports), ""]]
    for key, (title, _, show) in _FIGURES.items():
        old, now = figures[key]
        change = f"{now / old - 1:+.0%}" if old and now is not None and key != "waiting_share" else ""
        rows.append([title, *(words.UNKNOWN if value is None else show(value) for value in (old, now)), change])
    without = [words.UNKNOWN if blind_spots(run) else "none" for run in runs]
    rows.append(["Warnings", *(", ".join(found) or text for found, text in zip(causes, without, strict=True)), ""])
    output.table(["", *(each["run"] for each in reports), "Change"], rows)
    output.line()
    for run in runs:
        for reason in blind_spots(run):
            output.line(f"{run.name}: {reason}", "yellow")
    output.line(
        "Batch figures are those of each run's busiest loader. One run each: a small change may be noise.", "dim"
    )
