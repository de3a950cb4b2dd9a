"""The captures stored in a run. Only their checked JSON is parsed: never memray's file, a page or a source file."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from loaderscope.captures import explanation, header, layout
from loaderscope.model import words
from loaderscope.model.captures import CaptureInfo, CaptureSummary, LineTotal, SummaryFailure, ViewName
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.events import CaptureEvent
from loaderscope.store import checked, files, unfiltered
from loaderscope.store.reader import NodeFolder, ProcessInfo, RunFolder

_MOST_FRAMES_DRAWN = 1_000_000


@dataclass(frozen=True)
class Line:
    function: str
    file: str
    line: int | None
    bytes: int
    allocations: int
    source: str
    user: bool


@dataclass(frozen=True)
class Listed:
    node: NodeFolder
    name: str
    process: ProcessInfo
    started: float
    seconds: float


def listed(run: RunFolder) -> list[Listed]:
    """Newest first."""
    found = [
        Listed(
            node=node,
            name=event.capture,
            process=node.processes[event.process],
            started=event.time,
            seconds=event.seconds,
        )
        for node in run.nodes
        for event in node.events_of(CaptureEvent)
        if event.capture and layout.NAME.fullmatch(event.capture)
        if event.process is not None and event.process in node.processes
    ]
    return sorted(found, key=lambda each: -each.started)


def has(node: NodeFolder, name: str, file: str) -> bool:
    return file in files.entries(node.path / layout.CAPTURES / name, folders=False)  # listing defeats NFS's cache


class Capture:
    def __init__(self, node: NodeFolder, name: str) -> None:
        self.node = node
        self.name = name
        self.folder: Path = node.path / layout.CAPTURES / name
        about = checked.convert(self._read(layout.ABOUT_FILE), CaptureInfo)
        stored = self._read(layout.STACKS_FILE)
        if failure := checked.convert(stored, SummaryFailure):
            raise LoaderscopeError(f"Capture {name} has no summary: {failure.error}. Capture again, for less time.")
        stacks = checked.convert(stored, CaptureSummary)
        if about is None or stacks is None or about.process not in node.processes or not _can_be_drawn(about, stacks):
            raise LoaderscopeError(f"Capture {name} is damaged. Capture again, or ask for a fresh copy of the run.")
        self.about = about
        self.stacks = stacks
        if not node.about.filtered:
            unfiltered.filter_frames(self.stacks.frames)
        self.process = node.processes[self.about.process]
        self.partial = explanation.partial(self.about)
        self.explanation = explanation.explain(self.about, self.stacks, is_worker=self.process.role == "worker")

    def _read(self, file: str) -> object:
        if not has(self.node, self.name, file):
            raise LoaderscopeError(
                f"Capture {self.name} has no {file}: it is still being saved, or was lost or deleted. Capture again."
            )
        return files.read_object(self.node.path, layout.CAPTURES, self.name, file)

    def lines(self, view: ViewName) -> tuple[Line, ...]:
        """The lines that hold the most, each the user's innermost frame where the stack has one."""
        return tuple(map(self._line, self.stacks.view(view).lines))

    def _line(self, total: LineTotal) -> Line:
        frame = self.stacks.frames[total.frame]
        return Line(
            function=frame.function,
            file=frame.file,
            line=frame.line,
            bytes=total.bytes,
            allocations=total.allocations,
            source=frame.source,
            user=frame.user,
        )

    def memray_file(self) -> bytes:
        try:
            with files.open_inside(self.node.path, layout.CAPTURES, self.name, layout.MEMRAY_FILE) as file:
                if os.fstat(file.fileno()).st_size > 4 * layout.MOST_BYTES:
                    raise LoaderscopeError(
                        f"memray's file is over {words.size(4 * layout.MOST_BYTES)}. Copy it from {self.folder}."
                    )
                stored = file.read()
        except OSError as error:
            raise LoaderscopeError(
                f"memray's file is not in {self.folder}: the disk was full, or it was deleted. Capture again."
            ) from error
        if self.node.about.filtered:
            return stored
        return header.without_secrets(stored, header.USUAL_START, self.node.command)


def _can_be_drawn(about: CaptureInfo, stacks: CaptureSummary) -> bool:
    views = [stacks.held, stacks.peak]
    numbers = [number for view in views for stack in view.stacks for number in stack.frames]
    numbers += [line.frame for view in views for line in view.lines]
    times = [about.seconds, *(point.seconds for point in stacks.curve)]
    return (
        checked.is_moment(about.started)
        and len(numbers) <= _MOST_FRAMES_DRAWN
        and all(0 <= number < len(stacks.frames) for number in numbers)
        and all(abs(time) < 1e6 for time in times)
    )
