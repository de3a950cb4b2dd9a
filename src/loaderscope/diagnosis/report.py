"""What a run amounts to: its findings and its figures, as every reader shows them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from loaderscope.diagnosis.coverage import gaps_of
from loaderscope.diagnosis.review import findings_of
from loaderscope.model import records, words
from loaderscope.model.events import LoaderEvent, WaitsEvent
from loaderscope.model.records import Histogram
from loaderscope.store import tables
from loaderscope.store.reader import NodeFolder, RunFolder

_SUMMARY_ROWS = 20_000
_EXACT_BATCHES = 500_000


def report(run: RunFolder) -> dict[str, Any]:
    """The document of `report --json`. With several nodes, "memory" is that of the one nearest to its limit."""
    run.refresh()
    memories = [node_memory(node) for node in run.nodes] or [dict.fromkeys(_MEMORY_KEYS)]
    loaders = [loader for node in run.nodes for loader in _loaders(node)]
    return {
        "format": 1,
        "run": run.name,
        "command": run.command,
        "status": run.status,
        "memory": max(memories, key=_urgency),
        "processes": [process for node in run.nodes for process in _processes(node)],
        "loaders": sorted(loaders, key=lambda loader: (loader["rank"], loader["loader"])),
        "findings": [finding.as_json() for finding in findings_of(run)],
        "gaps": [
            {"host": node.host, "what": what, "why": why} for node in run.nodes for what, why in gaps_of(node).items()
        ],
    }


_MEMORY_KEYS = (
    "peak_total_bytes",
    "peak_summed_rss_bytes",
    "limit_bytes",
    "seconds_to_limit",
    "seconds_to_limit_range",
    "plateau_bytes",
)


def node_memory(node: NodeFolder) -> dict[str, Any]:
    rows = node.read(records.NODE, most=_SUMMARY_ROWS)
    if not len(rows):
        return dict.fromkeys(_MEMORY_KEYS)
    peaks = [_whole(np.fmax.reduce(rows[column])) for column in ("total", "summed_rss")]
    last = rows[-1]
    soonest, latest = (words.known(float(last[column])) for column in ("soonest", "latest"))
    span = None
    middle = None
    if soonest is not None and node.status == "running":
        span = [soonest, latest]
        middle = math.sqrt(soonest * latest) if soonest and latest else soonest
    limit = node.limit_bytes
    return dict(zip(_MEMORY_KEYS, [*peaks, _whole(limit), middle, span, _whole(last["plateau"])], strict=True))


def _urgency(memory: dict[str, Any]) -> tuple[float, float]:
    seconds = memory["seconds_to_limit"]
    return -(math.inf if seconds is None else seconds), (memory["peak_total_bytes"] or 0) / (memory["limit_bytes"] or 1)


def _whole(value: float | None) -> int | None:
    return None if value is None or not math.isfinite(value) else round(float(value))


def _processes(node: NodeFolder) -> list[dict[str, Any]]:
    rows = node.read(records.PROCESS, most=max(_SUMMARY_ROWS, 4 * len(node.processes)))
    private, rss = (tables.peak_per_key(rows, "process", column) for column in ("private", "rss"))
    return [
        {
            "host": process.host,
            "pid": process.pid,
            "rank": process.rank,
            "role": process.role,
            "loader": process.loader,
            "worker": process.worker,
            "peak_private_bytes": _whole(private.get(key)),
            "peak_rss_bytes": _whole(rss.get(key)),
        }
        for key, process in node.processes.items()
    ]


def _loaders(node: NodeFolder) -> list[dict[str, Any]]:
    pace = node.read(records.PACE, most=max(_SUMMARY_ROWS, 4 * len(node.loaders)))
    # Up to this many batches the percentiles are exact. Beyond, they come from the collector's histogram.
    batches = node.read(records.BATCH, most=_EXACT_BATCHES) if np.nansum(pace["batches"]) < _EXACT_BATCHES else None
    unseen = {"batches": None} if node.about.mode == "attach" else {}
    return [
        _loader(loader, pace[pace["loader"] == key], batches, node.waits.get(key)) | unseen
        for key, loader in node.loaders.items()
    ]


def _loader(
    loader: LoaderEvent, pace: tables.Rows, batches: tables.Rows | None, histogram: WaitsEvent | None
) -> dict[str, Any]:
    waited, stepped, count = (float(np.nansum(pace[name], dtype=float)) for name in ("waited", "stepped", "batches"))
    waits = batches["wait"][batches["loader"] == loader.loader] if batches is not None else np.empty(0)
    waits = waits[~np.isnan(waits)]
    shares = {"p50": 0.5, "p95": 0.95, "p99": 0.99}
    if len(waits) >= max(count, 1):
        seconds = {name: words.known(float(np.quantile(waits, share))) for name, share in shares.items()}
    else:
        binned = Histogram(histogram.bins if histogram else ())
        seconds = {name: binned.percentile(share) for name, share in shares.items()}
    return {
        "loader": loader.number,
        "rank": loader.rank,
        "dataset": loader.dataset,
        "created_at": loader.created_at,
        "num_workers": loader.num_workers,
        "batches": max(round(count), len(waits)),
        "wait_ms": {name: None if value is None else value * 1000 for name, value in seconds.items()},
        "waiting_share": waited / (waited + stepped) if waited + stepped else None,
        "batches_per_second": count / (waited + stepped) if waited + stepped else None,
    }
