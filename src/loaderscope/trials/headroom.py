"""How much memory a trial may take without pushing the live job, or the machine, over its limit."""

from __future__ import annotations

import math
import os
import time

from loaderscope.diagnosis import forecast
from loaderscope.linux.limits import Allowance, dev_shm
from loaderscope.model import records, words
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.records import NodeRow
from loaderscope.model.trial_plan import LiveJob
from loaderscope.model.words import MIB
from loaderscope.store.reader import NodeFolder, RunFolder

_OVERHEAD = 64 * MIB
_RECENT_SECONDS = 30.0


def _reserve(limit: float) -> float:
    return min(limit / 20, 512 * MIB)


def _latest(node: NodeFolder) -> NodeRow | None:
    rows = node.read(records.NODE, start=node.last_written - _RECENT_SECONDS)
    found = [NodeRow(*row) for row in rows.tolist()]
    return next((row for row in reversed(found) if math.isfinite(row.total + row.limit)), None)


def require(node: NodeFolder, rank: int, *, replays: bool) -> None:
    """Refuse at once where it is plain that the trial will not fit beside the job."""
    row = _latest(node)
    if row is None:
        return
    workers = {key for key, each in node.processes.items() if each.role == "worker" and each.rank == rank}
    rows = node.read(records.PROCESS, start=row.time - 5)
    private = {int(key): float(size) for key, size in zip(rows["process"], rows["private"], strict=True)}
    copies = sum(words.known(size) or 0 for key, size in private.items() if key in workers)
    needed = _OVERHEAD + (row.total if replays else copies + (words.known(row.shared) or 0))
    free = max(0, forecast.free_bytes(row) - _reserve(row.limit))
    if needed > free:
        raise LoaderscopeError(
            f"A trial needs about {words.size(needed)}, and the job has {words.size(free)} to spare under its limit "
            f"of {words.size(row.limit)}. Stop the job and try again, which replays it."
        )


class Headroom:
    def __init__(self, job: LiveJob | None) -> None:
        self._allowance = Allowance(os.getpid(), os.environ)
        self.limit = self._allowance.limit()
        nodes = RunFolder(job.run).nodes if job else []
        self._node = next((node for node in nodes if job and node.name == job.node), None)
        self._row: NodeRow | None = None
        self._read_at = -math.inf

    @property
    def job_has_ended(self) -> bool:
        return self._node is not None and self._node.status != "running"

    @property
    def job(self) -> NodeFolder | None:
        return None if self.job_has_ended else self._node

    def for_shared_memory(self) -> int:
        """The size of the trial's /dev/shm. Opening one of the job's segments copies it there, faster than we poll."""
        used = words.known(self._allowance.usage(self.limit).used) or 0
        bounds = [words.known(dev_shm()[1]), self.limit.bytes - _reserve(self.limit.bytes) - used]
        if self.job is not None and (row := _latest(self.job)):
            bounds.append(forecast.free_bytes(row) - _reserve(row.limit))
        return round(max(MIB, min(filter(None, bounds))))

    def shortage(self, added: float) -> str | None:
        """Which limit is nearly reached, now that the trial takes `added` bytes."""
        used = words.known(self._allowance.usage(self.limit).used) or added
        if used > self.limit.bytes - _reserve(self.limit.bytes):
            return f"the {self.limit.source} limit of {words.size(self.limit.bytes)}"
        if self._node is not None and time.monotonic() > self._read_at + 1:
            self._node.refresh()
            self._row = None if self.job_has_ended else _latest(self._node)
            self._read_at = time.monotonic()
        if self._row is not None and self._row.total + added > self._row.limit - _reserve(self._row.limit):
            return f"the job's limit of {words.size(self._row.limit)}"
        return None
