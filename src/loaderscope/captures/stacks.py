"""What the trainer and every worker are doing right now, and the last stacks of those that crashed."""

from __future__ import annotations

import dataclasses
import html
import time
from dataclasses import asdict, dataclass
from typing import Any

from loaderscope.captures import naming
from loaderscope.model import words
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.events import DeathEvent
from loaderscope.model.records import FORMAT
from loaderscope.store import requests
from loaderscope.store.reader import NodeFolder, ProcessInfo, RunFolder
from loaderscope.store.shapes import FRAMES, many, number, optional, record, text, whole

_PATIENCE = 15.0
_OTHER_NODES_PATIENCE = 4.5
_MOST_DEATHS = 16
_REPLY = record(
    processes=many(
        record(
            pid=whole,
            role=text,
            frames=FRAMES,
            missing=optional(text),
            indices=optional(many(whole)),
            fetching_seconds=optional(number),
            **dict.fromkeys(("rank", "loader", "worker"), optional(whole)),
        )
    )
)


@dataclass(frozen=True)
class Frame:
    function: str
    file: str
    line: int | None
    source: str
    user: bool

    @property
    def place(self) -> str:
        return naming.place(self.function, self.file, self.line)


@dataclass(frozen=True)
class Stack:
    host: str
    pid: int
    rank: int | None
    role: str
    loader: int | None
    worker: int | None
    frames: tuple[Frame, ...]
    """Innermost first."""
    indices: tuple[int, ...] = ()
    fetching_seconds: float | None = None
    missing: str | None = None
    """Why there are no frames."""


@dataclass(frozen=True)
class Group:
    """Processes with the same stack, ready to be shown."""

    title: str
    notes: list[str]
    own: list[Frame]
    frames: tuple[Frame, ...]

    @property
    def inside(self) -> str | None:
        """The library call that the user's innermost frame is in."""
        return f"Inside {self.frames[0].place}" if self.own and not self.frames[0].user else None


@dataclass(frozen=True)
class Stacks:
    processes: tuple[Stack, ...]
    deaths: tuple[Stack, ...]

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT} | dataclasses.asdict(self)

    def _repr_html_(self) -> str:
        parts = []
        for group in groups(self):
            notes = "".join(f"<br>{html.escape(note)}" for note in filter(None, [*group.notes, group.inside]))
            frames = [[frame.place, frame.source] for frame in group.own or group.frames[:4]]
            parts.append(f"<p><b>{html.escape(group.title)}</b>{notes}</p>{naming.html_table([], frames)}")
        return f"<div class='tex2jax_ignore mathjax_ignore'>{''.join(parts)}</div>"


def stacks(run: RunFolder) -> Stacks:
    """Of a job that has ended, only the stacks that crashes left."""
    run.refresh()
    left = deaths(run)
    if run.status != "running":
        if not left:
            raise LoaderscopeError(f'The job of run "{run.name}" has ended ({run.status}). Stacks need a live job.')
        return Stacks((), left)
    found: list[Stack] = []
    began = time.monotonic()
    problems = []
    tickets = [(node, requests.send(node, "stacks")) for node in run.nodes if node.status == "running"]
    for node, ticket in tickets:
        # Once some node has answered, a silent one is not worth a long wait.
        patience = began + (_OTHER_NODES_PATIENCE if found else _PATIENCE) - time.monotonic()
        try:
            found += _stacks_in(node, requests.wait(node, ticket, max(0.5, patience)))
        except LoaderscopeError as error:
            problems.append(error)
            live = [each for each in node.processes.values() if each.ended is None and each.role != "other"]
            found += [_stack(each, [], missing="Its node did not answer.") for each in live]
    if problems and len(problems) == len(tickets):
        raise problems[0]
    if not found and not left:
        raise requests.no_loader_yet(run)
    found.sort(key=lambda each: (each.rank or 0, each.role, each.loader or 0, each.worker or 0, each.host))
    return Stacks(tuple(found), left)


def deaths(run: RunFolder) -> tuple[Stack, ...]:
    """Only a crash leaves frames. A killed process has no time to."""
    return tuple(
        _stack(node.processes[event.process], list(map(asdict, event.frames)), indices=tuple(event.indices))
        for node in run.nodes
        for event in node.events_of(DeathEvent)
        if event.frames and event.process in node.processes
    )[-_MOST_DEATHS:]


def _stack(process: ProcessInfo, frames: list[dict[str, Any]], **more: Any) -> Stack:
    identity = (process.host, process.pid, process.rank, process.role, process.loader, process.worker)
    return Stack(*identity, _frames(frames), **more)


def _stacks_in(node: NodeFolder, reply: dict[str, Any]) -> list[Stack]:
    if not _REPLY(reply):
        raise LoaderscopeError(f"The reply from {node.host} is damaged. Use the same loaderscope version as the job.")
    return [
        Stack(
            *(node.host, each["pid"], each["rank"], each["role"], each["loader"], each["worker"]),
            *(_frames(each["frames"]), tuple(each["indices"] or ()), each["fetching_seconds"], each["missing"]),
        )
        for each in reply["processes"]
    ]


def _frames(frames: list[dict[str, Any]]) -> tuple[Frame, ...]:
    return tuple(
        Frame(
            *(frame["function"], frame["file"], frame["line"]),
            *(frame["source"] if text(frame.get("source")) else "", frame.get("user") is True),
        )
        for frame in frames
    )


def groups(found: Stacks) -> list[Group]:
    """Crashes first, then the stacks that have been in one fetch for the longest."""
    same: dict[Any, list[Stack]] = {}
    for stack in found.processes:
        # By place alone: a stack taken by signal names a method without its class.
        same.setdefault((stack.missing, *((frame.file, frame.line) for frame in stack.frames)), []).append(stack)
    ranked = sorted(same.values(), key=lambda members: -max(each.fetching_seconds or 0 for each in members))
    return [_group([stack], crashed=True) for stack in found.deaths] + [_group(members) for members in ranked]


def _group(members: list[Stack], *, crashed: bool = False) -> Group:
    first = members[0]
    names = words.listing([naming.name_of(each) for each in members], most=8).capitalize()
    title = f"{naming.title_of(first)} crashed here" if crashed else names
    fetching = [each for each in members if each.fetching_seconds is not None or each.indices]
    fetching.sort(key=lambda each: -(each.fetching_seconds or 0))
    notes = [_fetch_note(each, crashed) for each in fetching[:4]]
    notes += [f"{len(fetching) - 4} more are fetching."] * (len(fetching) > 4)
    if first.missing:
        notes.append(f"No stack: {first.missing}")
    elif first.role == "worker" and not fetching and _is_idle(first.frames):
        notes.append("Idle: waiting for the trainer to ask for a batch.")
    return Group(title, notes, [frame for frame in first.frames if frame.user], first.frames)


def _is_idle(frames: tuple[Frame, ...]) -> bool:
    return len(frames) > 1 and frames[-1].function == "_worker_loop" and frames[-2].file.endswith("queues.py")


def _fetch_note(stack: Stack, crashed: bool) -> str:
    listed = ", ".join(map(str, stack.indices[:8])) + ", …" * (len(stack.indices) > 8)
    what = f"{'index' if len(stack.indices) == 1 else 'indices'} {listed}" if stack.indices else "a batch"
    if crashed:
        return f"It was fetching {what}."
    return (
        f"{naming.name_of(stack).capitalize()} has been fetching {what} for {words.duration(stack.fetching_seconds)}."
    )
