"""Record layouts and messages shared by the hook, the collector and every reader. Standard library only.

Sizes are bytes and times are seconds. A value that could not be read is NaN, never zero.
docs/run-format.md describes each column. A released layout never changes.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

FORMAT = 1
GAP = math.nan
Event = dict[str, Any]
BLIND_SPOTS = ("collector", "hook", "messages", "processes", "total", "probes", "findings", "disk")
"""The gaps behind which a fault could hide. A run that has one never says that nothing was wrong."""


def status_of(code: int) -> str:
    if code < 0:
        return "killed"
    return "failed" if code else "finished"


class ProcessRow(NamedTuple):
    time: float
    process: int
    rss: float = GAP
    anonymous: float = GAP
    cache: float = GAP
    private: float = GAP
    inherited: float = GAP
    pss: float = GAP
    pss_anonymous: float = GAP
    memory_age: float = GAP
    cpu: float = GAP
    disk_read: float = GAP
    all_read: float = GAP
    descriptors: float = GAP
    threads: float = GAP
    malloc_used: float = GAP
    malloc_free: float = GAP
    arrow_pool: float = GAP
    gpu_memory: float = GAP
    fetched: float = GAP
    fetch_age: float = GAP
    fetch_index: float = GAP


class NodeRow(NamedTuple):
    time: float
    total: float = GAP
    summed_rss: float = GAP
    shared: float = GAP
    cache: float = GAP
    limit: float = GAP
    outside: float = GAP
    shm_used: float = GAP
    shm_size: float = GAP
    oom_kills: float = GAP
    cores: float = GAP
    diluted: float = 0
    soonest: float = GAP
    latest: float = GAP
    plateau: float = GAP


class GpuRow(NamedTuple):
    time: float
    gpu: int
    utilisation: float = GAP
    memory_used: float = GAP
    memory_size: float = GAP
    job_memory: float = GAP


class BatchRow(NamedTuple):
    time: float
    loader: int
    worker: int
    """-1 when the trainer loaded the batch itself, or the worker is unknown."""
    ready: int
    """Whether the batch was finished when the loop asked for it: 1, 0, or -1 for unknown."""
    first: int
    wait: float
    step: float = GAP
    fetch: float = GAP
    collate: float = GAP


class PaceRow(NamedTuple):
    """One loader's batches over about a second."""

    time: float
    loader: int
    seconds: float
    batches: float
    unready: float = GAP
    waited: float = GAP
    starved: float = GAP
    stepped: float = GAP
    fetch: float = GAP
    collate: float = GAP
    wait_p50: float = GAP
    wait_p95: float = GAP
    wait_p99: float = GAP
    step_p50: float = GAP
    step_p95: float = GAP
    step_p99: float = GAP


class Table:
    """A stream of fixed-width rows. `folds` says how a summary merges a column; the default keeps its peak."""

    def __init__(self, name: str, row: Any, codes: str, key: str | None, folds: dict[str, str] | None) -> None:
        self.name = name
        self.row = row
        self.codes = codes
        self.key = key
        self.folds = folds
        self.layout = struct.Struct("<" + codes)


def _folding(how: str, columns: str) -> dict[str, str]:
    return dict.fromkeys(columns.split(), how)


_PROCESS_FOLDS = _folding("mean", "cpu") | _folding("last", "fetch_age fetch_index")
_PACE_FOLDS = _folding("sum", "seconds batches unready waited starved stepped")
_PACE_FOLDS |= _folding("mean", "fetch collate wait_p50 step_p50")
PROCESS = Table("process", ProcessRow, "dI" + "f" * 9 + "dd" + "f" * 6 + "dfd", "process", _PROCESS_FOLDS)
NODE = Table("node", NodeRow, "dddfffffff" + "f" * 5, None, _folding("last", "soonest latest plateau"))
GPU = Table("gpu", GpuRow, "dIffff", "gpu", _folding("mean", "utilisation"))
BATCH = Table("batch", BatchRow, "dIhbBffff", "loader", None)
PACE = Table("pace", PaceRow, "dI" + "f" * 14, "loader", _PACE_FOLDS)
TABLES = (PROCESS, NODE, GPU, BATCH, PACE)
SUMMARY_SECONDS = (60, 900, 14_400)
"""The bucket width of summary levels 1, 2 and 3. Level 0 is the detail."""


class Histogram:
    """Durations in bins 1% wide, so that percentiles of any number of batches take bounded space."""

    _PER_E = 100

    def __init__(self, bins: Iterable[tuple[int, int]] = ()) -> None:
        self.bins = dict(bins)

    def add(self, seconds: float) -> None:
        index = round(math.log(max(seconds, 1e-7)) * self._PER_E)
        self.bins[index] = self.bins.get(index, 0) + 1

    def percentile(self, share: float) -> float | None:
        remaining = share * sum(self.bins.values())
        for index in sorted(self.bins):
            remaining -= self.bins[index]
            if remaining <= 0:
                return math.exp(min(index / self._PER_E, 30))
        return None


# The spool: a named pipe from every hook on a node to its collector. It is never stored, so it may change.
SPOOL_VARIABLE = "LOADERSCOPE_SPOOL"
REPLAY_VARIABLE = "LOADERSCOPE_REPLAY"
FIX_VARIABLE = "LOADERSCOPE_FIX"
OURS_VARIABLE = "LOADERSCOPE_OWN_PROCESS"
"""A process started with this set, such as the page's server, is not counted as part of the job."""
TICKET = "loaderscope_loader"
"""The key under which a worker inherits its loader, in the settings that multiprocessing copies to each process."""
SNAPSHOT_NAME = b"loaderscope-try"
"""The process name that a trial's snapshot has from birth."""
SPOOL_PIPE = "records"
BATCH_FRAME, FETCH_START_FRAME, FETCH_END_FRAME, MESSAGE_PART_FRAME, MESSAGE_END_FRAME = range(5)
FRAME_HEAD = struct.Struct("<BHI")  # kind, length of the rest, pid
BATCH_BODY = struct.Struct("<Ihdffff")  # loader, worker, asked at, wait, step, fetch, collate; may repeat
FETCH_START_BODY = struct.Struct("<dI")  # started at, batch size; then up to MOST_INDICES indices
FETCH_END_BODY = struct.Struct("<dffI")  # ended at, fetch, collate, position in the epoch
BATCH_HOLD_SECONDS = 0.05  # a hook sends the batches of so long a time together
MESSAGE_BODY = struct.Struct("<I")  # message number; then part of its JSON
MOST_INDICES = 32
UNSENT_BATCHES = "the batches waiting to be sent"


def request_pipe(pid: int) -> str:
    return f"ask-{pid}"


def traceback_file(pid: int) -> str:
    return f"stack-{pid}"
