"""What one pass over the loader showed."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loaderscope.trials.plan import Order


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


class Batch(NamedTuple):
    epoch: int
    seconds: float
    """Since the first batch."""
    digest: Any
    """A checksum, None if it could not be read, or a list of those by sample."""


@dataclass
class PassResult:
    order: Order
    status: str = "ok"
    error: str | None = None
    loader: dict[str, Any] = field(default_factory=dict)
    """What the fixes did and what the loader is like, once it is prepared."""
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
    def digests(self) -> list[Any]:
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
