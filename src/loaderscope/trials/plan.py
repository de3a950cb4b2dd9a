"""What a trial is asked to do, and what it asks of each pass."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from loaderscope.fixes import registry
from loaderscope.model.errors import UsageError

MOST_VARIANTS = 16
MOST_BATCHES = 1_000_000
FOR_SPEED = frozenset({"workers", "persistent-workers", "limit-threads"})
FOR_EITHER = frozenset({"prefetch", "start-method"})
"""Settings that may be changed for speed or for memory."""

_BATCHES = 500
_SECONDS = 6.0
_DIAGNOSIS_SECONDS = 12.0
_LONGEST_SECONDS = 600.0
_SHORT_STEP = 0.02
_STALL_SECONDS = 60.0
_LEAST_STALL_SECONDS = 5.0


@dataclass(frozen=True)
class Order:
    """One pass: it ends after `batches`, or `seconds` after its first batch."""

    fixes: list[str]
    batches: int
    seconds: float
    pause: float = 0.0
    """How long the loop takes over each batch, in place of the training step."""
    fills_queue: bool = False
    check: bool = False
    """Seed each batch by its indices, or for a stream, read one epoch and take a digest of each sample."""
    repeat: int = 0
    """Tells this pass from an earlier one that was otherwise the same."""


@dataclass
class Plan:
    route: str = "snapshot"
    variants: list[list[str]] = field(default_factory=list)
    """With none, the diagnosis of the unchanged loader chooses them."""
    batches: int | None = None
    seconds: float | None = None
    memory_limit: int | None = None
    captures: bool = False
    """Take a flamegraph of each variant."""
    scratch: list[str] = field(default_factory=list)
    loader: int = 0
    rank: int = 0
    step: float | None = None
    """The job's own time between batches, where a run has measured it."""
    job_limit: int | None = None
    job: dict[str, Any] | None = None
    """The live job to keep clear of: its run, its node, and for a snapshot its trainer and loader."""
    command: list[str] = field(default_factory=list)
    directory: str = ""
    programs: str | None = None
    """The folder of the recorded interpreter, which comes first on PATH."""
    variables: dict[str, str] = field(default_factory=dict)
    """Those that a replay takes from the run, over the caller's."""
    network: bool = False
    agreed: list[str] = field(default_factory=list)
    """The parts of the sandbox that the user has agreed may stay open."""
    notes: list[str] = field(default_factory=list)
    requester: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.batches is not None and (type(self.batches) is not int or not 1 <= self.batches <= MOST_BATCHES):
            raise UsageError(f"The number of batches must be a whole number from 1 to {MOST_BATCHES:,}.")
        if self.seconds is not None and (type(self.seconds) not in (int, float) or not 0 < self.seconds < math.inf):
            raise UsageError("The number of seconds must be above 0.")
        if len(self.variants) > MOST_VARIANTS:
            raise UsageError(f"A trial takes up to {MOST_VARIANTS} variants. Split them over several trials.")
        self.scratch = [os.path.realpath(os.path.expanduser(path)) for path in self.scratch]

    @property
    def stall_seconds(self) -> float:
        """A pass that gives no batch for this long hangs."""
        return _STALL_SECONDS if self.seconds is None else max(self.seconds, _LEAST_STALL_SECONDS)

    def baseline(self) -> Order:
        usual = _SECONDS if self.variants else _DIAGNOSIS_SECONDS
        seconds = self.seconds or (_LONGEST_SECONDS if self.batches else usual)
        batches = self.batches or (MOST_BATCHES if self.seconds or not self._pause() else _BATCHES)
        pause = self._pause()
        return Order([], batches, seconds, pause, fills_queue=0 < pause < (self.step or math.inf))

    def _pause(self) -> float:
        """Where timing is the question, the job's own step. Memory grows by the batch, so a short one serves there."""
        names = {name for variant in self.variants for name in names_in(variant)}
        if self.step is not None:
            return self.step if names & (FOR_SPEED | FOR_EITHER) else min(self.step, _SHORT_STEP)
        return 0.0 if names & FOR_SPEED else _SHORT_STEP


def parse_variants(texts: Sequence[str]) -> list[list[str]]:
    """Each text is one variant, in which commas combine fixes."""
    variants = dict.fromkeys(tuple(map(str, registry.parse(text))) for text in texts)
    return [list(variant) for variant in variants]


def names_in(fixes: Sequence[str]) -> set[str]:
    return {fix.partition("=")[0] for fix in fixes}
