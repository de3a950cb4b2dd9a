"""A run's tables as pandas DataFrames. docs/python.md lists the columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from loaderscope.model import records
from loaderscope.model.events import GpusEvent
from loaderscope.model.records import Table
from loaderscope.store import tables
from loaderscope.store.reader import NodeFolder, RunFolder

_MOST_ROWS = 2_000_000
_SIZES = "private inherited cache rss pss pss_anonymous malloc_used malloc_free arrow_pool gpu_memory disk_read"
_MEMORY = {name: f"{name}_bytes" for name in _SIZES.split()}
_MEMORY |= {"memory_age": "memory_age_seconds", "cpu": "cpu_cores", "descriptors": "descriptors", "threads": "threads"}
_TOTALS = {name: f"{name}_bytes" for name in ("total", "summed_rss", "shared", "cache", "limit")}
_BATCHES = {name: f"{name}_seconds" for name in ("wait", "step", "fetch", "collate")}
_GPU = {"utilisation": "utilisation"} | {name: f"{name}_bytes" for name in ("memory_used", "memory_size", "job_memory")}


def memory(run: RunFolder) -> pd.DataFrame:
    def labels(node: NodeFolder, rows: tables.Rows) -> pd.DataFrame:
        columns = {"pid": "Int64", "rank": "Int64", "role": "string", "loader": "Int64", "worker": "Int64"}
        known = {key: [getattr(process, name) for name in columns] for key, process in node.processes.items()}
        return _looked_up(known, columns, rows["process"])

    return _frame(run, records.PROCESS, _MEMORY, labels)


def totals(run: RunFolder) -> pd.DataFrame:
    return _frame(run, records.NODE, _TOTALS, lambda node, rows: pd.DataFrame(index=range(len(rows))))


def batches(run: RunFolder) -> pd.DataFrame:
    def labels(node: NodeFolder, rows: tables.Rows) -> pd.DataFrame:
        known = {key: [loader.rank, loader.number] for key, loader in node.loaders.items()}
        return _looked_up(known, {"rank": "Int64", "loader": "Int64"}, rows["loader"]).assign(
            worker=pd.Series(rows["worker"], dtype="Int64").mask(rows["worker"] < 0),
            first=rows["first"] > 0,
            ready=pd.Series(rows["ready"] > 0, dtype="boolean").mask(rows["ready"] < 0),
        )

    return _frame(run, records.BATCH, _BATCHES, labels)


def gpu(run: RunFolder) -> pd.DataFrame:
    def labels(node: NodeFolder, rows: tables.Rows) -> pd.DataFrame:
        listed = [device for event in node.events_of(GpusEvent) for device in event.devices]
        known = {device.gpu: [device.gpu, device.name, device.uuid] for device in listed}
        return _looked_up(known, {"gpu": "Int64", "name": "string", "uuid": "string"}, rows["gpu"])

    return _frame(run, records.GPU, _GPU, labels)


def _looked_up(known: Mapping[int, Sequence[object]], columns: dict[str, str], keys: tables.Rows) -> pd.DataFrame:
    table = pd.DataFrame(list(known.values()), index=list(known), columns=list(columns), dtype=object).astype(columns)
    return table.reindex(keys.astype(np.int64)).reset_index(drop=True)


def _frame(
    run: RunFolder, table: Table, names: dict[str, str], labels: Callable[[NodeFolder, tables.Rows], pd.DataFrame]
) -> pd.DataFrame:
    run.refresh()
    parts = []
    for node in run.nodes or [NodeFolder(run.path / "nodes")]:
        rows = node.read(table, most=_MOST_ROWS // max(1, len(run.nodes)))
        when = pd.DataFrame({"time": pd.to_datetime(rows["time"], unit="s", utc=True), "host": node.host})
        values = pd.DataFrame({public: rows[column].astype(float) for column, public in names.items()})
        parts.append(pd.concat([when, labels(node, rows), values], axis=1))
    filled = [part for part in parts if len(part)] or parts[:1]
    return pd.concat(filled).sort_values("time", kind="stable", ignore_index=True)
