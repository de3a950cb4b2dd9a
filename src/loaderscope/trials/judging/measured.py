"""What one pass over the loader showed."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

from loaderscope.fixes import registry
from loaderscope.fixes.description import Description
from loaderscope.model.trial_state import PassStatus
from loaderscope.model.trial_wire import Batch, Digest, Order, PreparedLoader


class MemorySample(NamedTuple):
    total: float
    shared: float
    added: float
    """What would be free again if these processes ended."""
    workers: tuple[float, ...]
    """Each worker's private memory."""
    allocated: float
    """The anonymous memory of all of them. Copying an inherited page does not change it."""
    largest: int
    """The process with the most private memory."""


@dataclass
class PassResult:
    order: Order
    status: PassStatus = "ok"
    error: str | None = None
    loader: PreparedLoader | None = None
    """None until the fixes have been applied."""
    batches: list[Batch] = field(default_factory=list)
    samples: list[tuple[int, MemorySample]] = field(default_factory=list)
    """Each with the number of batches read by then."""
    cached: list[float] = field(default_factory=list)
    first_batch_seconds: float | None = None
    epochs: int = 0
    """How many were read to their end."""
    moved: list[str] = field(default_factory=list)
    """Files in which the workers shared one position."""
    contended: bool = False
    """The loop often had to wait for a core."""

    @property
    def fixes(self) -> list[Description]:
        return registry.described(self.order.fixes)

    @property
    def workers(self) -> int:
        return self.loader.workers if self.loader else 0

    @property
    def is_stream(self) -> bool:
        return self.loader is not None and self.loader.iterable

    @property
    def digests(self) -> list[Digest]:
        return [batch.digest for batch in self.batches]

    @property
    def rate(self) -> float | None:
        seconds = self.batches[-1].seconds if self.batches else 0
        return (len(self.batches) - 1) / seconds if seconds > 0 else None

    def total(self, up_to: float = float("inf")) -> float | None:
        return max((sample.total for count, sample in self.samples if count <= up_to), default=None)

    @property
    def usual_total(self) -> float | None:
        """The median over the second half."""
        late = [sample.total for count, sample in self.samples if count > len(self.batches) / 2]
        return statistics.median(late) if late else None

    def worker_private(self, up_to: float = float("inf")) -> float | None:
        return max((size for count, sample in self.samples if count <= up_to for size in sample.workers), default=None)

    @property
    def worker_growth(self) -> float | None:
        """From the first batch on."""
        at_first = next((sample.workers for count, sample in self.samples if count and sample.workers), None)
        return max(0, (self.worker_private() or 0) - max(at_first)) if at_first else None

    @property
    def cached_late(self) -> float | None:
        """The first half says more about what ran before."""
        return max(self.cached[len(self.cached) // 2 :], default=None)
