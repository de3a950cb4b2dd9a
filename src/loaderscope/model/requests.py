"""Readers' requests to a live collector, which pass through the run folder. A request's type gives its reply's.

The collector handles those that are defined here. The others it passes on to a process, as they are.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Generic, NamedTuple

from loaderscope.model.actions import Reply, Request, TakeCensus
from loaderscope.model.probes import CancelCapture, Frame, TakeProfile, TakeSnapshot
from loaderscope.model.trial_plan import Plan

TRIALS = "trials"
"""The folder, within a run, that holds a folder for each trial."""


class CollectorRequest(Generic[Reply]):
    """A subclass's fields are its arguments."""

    reply: type[Reply]


class CaptureReply(NamedTuple):
    saved: bool = False
    gone: bool = False
    """The process ended before the capture began."""


@dataclass(kw_only=True)
class TakeCapture(CollectorRequest[CaptureReply]):
    reply = CaptureReply
    name: str
    seconds: float
    native: bool
    python_allocators: bool


class ProcessStack(NamedTuple):
    pid: int
    rank: int | None
    role: str
    worker: int | None
    loader: int | None
    missing: str | None
    """Why there are no frames."""
    frames: list[Frame]
    indices: list[int]
    fetching_seconds: float | None


class NodeStacks(NamedTuple):
    processes: list[ProcessStack]


@dataclass
class ReadStacks(CollectorRequest[NodeStacks]):
    reply = NodeStacks


class TrialStarted(NamedTuple):
    started: bool = True


@dataclass(kw_only=True)
class StartTrial(CollectorRequest[TrialStarted]):
    reply = TrialStarted
    name: str
    """That of its folder in `TRIALS`."""
    plan: Plan


ReaderRequest = CollectorRequest[Reply] | Request[Reply]
BY_ACTION: dict[str, type] = {
    "census": TakeCensus,
    "flame": TakeCapture,
    "flame_cancel": CancelCapture,
    "profile": TakeProfile,
    "snapshot": TakeSnapshot,
    "stacks": ReadStacks,
    "trial": StartTrial,
}


def as_json(request: ReaderRequest[Reply], process: int | None) -> dict[str, object]:
    """`process` is the key of the one that it is about."""
    actions = {kind: action for action, kind in BY_ACTION.items()}
    arguments: dict[str, object] = dataclasses.asdict(request) if dataclasses.is_dataclass(request) else {}
    return {"action": actions[type(request)], "process": process, "arguments": arguments}
