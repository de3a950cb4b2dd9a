"""What a memray capture stores as JSON, and what its saver is told. Readers check the files against these types."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, get_args

from loaderscope.model.events import StoredFrame

Measure = Literal["private", "anonymous", "cache", "malloc_used", "malloc_free", "arrow_pool", "python_blocks"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
ViewName = Literal["held", "peak"]
VIEWS: tuple[ViewName, ...] = get_args(ViewName)
PythonAllocator = Literal["pymalloc", "pymalloc debug", "mimalloc", "mimalloc debug", "malloc", "unknown"]


@dataclass(slots=True, kw_only=True)
class CaptureSample:
    """The process, so many seconds into the capture. What was not read is None."""

    seconds: float
    private: float | None = None
    anonymous: float | None = None
    cache: float | None = None
    malloc_used: float | None = None
    malloc_free: float | None = None
    arrow_pool: float | None = None
    python_blocks: float | None = None

    def of(self, measure: Measure) -> float | None:
        value: float | None = getattr(self, measure)
        return value


@dataclass(slots=True, kw_only=True)
class CaptureStart:
    """capture.json, while the capture lasts."""

    format: int
    process: int
    started: float
    asked_seconds: float
    native: bool
    python_allocators: bool
    samples: list[CaptureSample] = field(default_factory=list)


@dataclass(slots=True, kw_only=True)
class CaptureInfo(CaptureStart):
    """capture.json, once it has ended."""

    seconds: float
    ended: str | None = None
    batches: int | None = None

    def series(self, measure: Measure) -> dict[float, float]:
        """Its known values, by the second."""
        return {sample.seconds: value for sample in self.samples if (value := sample.of(measure)) is not None}


@dataclass(slots=True, kw_only=True)
class StackTotal:
    bytes: int
    allocations: int
    frames: list[int]
    """Positions in the summary's `frames`, innermost first."""


@dataclass(slots=True, kw_only=True)
class LineTotal:
    bytes: int
    allocations: int
    frame: int


@dataclass(slots=True, kw_only=True)
class Allocated:
    """What was held at one moment, largest first."""

    bytes: int
    stacks: list[StackTotal]
    lines: list[LineTotal]


@dataclass(slots=True, kw_only=True)
class CurvePoint:
    seconds: float
    rss: int
    heap: int


@dataclass(slots=True, kw_only=True)
class CaptureSummary:
    """stacks.json."""

    allocator: PythonAllocator
    allocations: int
    frames: list[StoredFrame]
    held: Allocated
    peak: Allocated
    curve: list[CurvePoint]

    def view(self, name: ViewName) -> Allocated:
        return self.held if name == "held" else self.peak


@dataclass(slots=True, kw_only=True)
class SummaryFailure:
    """stacks.json, when no summary could be made."""

    error: str


@dataclass(slots=True, kw_only=True)
class Cell:
    """Source that is in no file."""

    name: str
    lines: list[str]


@dataclass(slots=True, kw_only=True)
class SaverSettings:
    folder: str
    descriptors: list[int]
    """Those of memray's file and of the cells."""
    directory: str
    """The captured process's working directory."""
