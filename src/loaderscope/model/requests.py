"""Readers' requests to a live collector, which pass through the run folder. A request's type gives its reply's.

The collector handles those that are defined here. The others it passes on to a process, as they are.
"""

from __future__ import annotations

import dataclasses
import types
import typing
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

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


def from_json(wanted: Any, value: object) -> Any:
    """Make records of the JSON objects in `value`, without a check. Raises TypeError if one lacks a field.

    Not by msgspec, which the collector does without, and which reads a NamedTuple only from an array.
    """
    origin = typing.get_origin(wanted)
    if origin in (types.UnionType, typing.Union):  # a type or None
        return from_json(typing.get_args(wanted)[0], value)
    if origin is list and isinstance(value, list):
        return [from_json(typing.get_args(wanted)[0], item) for item in value]
    if origin is None and wanted not in (str, int, float, bool) and isinstance(value, dict):
        hints = typing.get_type_hints(wanted)
        return wanted(**{name: from_json(hints[name], value[name]) for name in hints if name in value})
    if hasattr(wanted, "_fields") and isinstance(value, list):
        return wanted(*value)
    return value
