"""The columns that a run names, and those of the runs that name none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from loaderscope.model import records
from loaderscope.model.records import Column

NEWEST_FORMAT = 2
"""Any columns at all, as the run names them."""


def _parse(columns: str) -> list[Column]:
    pairs = (column.partition(":") for column in columns.split())
    return [Column(name, code or "f") for name, _, code in pairs]


FORMAT_1 = {
    "process": _parse(
        "time:d process:I rss anonymous cache private inherited pss pss_anonymous memory_age cpu disk_read:d "
        "all_read:d descriptors threads malloc_used malloc_free arrow_pool gpu_memory fetched:d fetch_age fetch_index:d"
    ),
    "node": _parse(
        "time:d total:d summed_rss:d shared cache limit outside shm_used shm_size oom_kills cores diluted "
        "soonest latest plateau"
    ),
    "gpu": _parse("time:d gpu:I utilisation memory_used memory_size job_memory"),
    "batch": _parse("time:d loader:I worker:h ready:b first:B wait step fetch collate"),
    "pace": _parse(
        "time:d loader:I seconds batches unready waited starved stepped fetch collate "
        "wait_p50 wait_p95 wait_p99 step_p50 step_p95 step_p99"
    ),
}
"""Released, so it never changes. Only readers use it, and they need not know how a column was summarised."""


def current() -> dict[str, list[Column]]:
    """What this release writes, by table."""
    return {table.name: list(table.columns) for table in records.TABLES}


def format_of(tables: Mapping[str, Sequence[Column]]) -> int:
    """The oldest format that describes them. A release that knows only format 1 must refuse what it would misread."""
    for name, released in FORMAT_1.items():
        if [Column(column.name, column.type) for column in tables.get(name, ())] != released:
            return NEWEST_FORMAT
    return 1
