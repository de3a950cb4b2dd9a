"""memray's file, boiled down to the stacks and lines that hold memory. Only ever run on the job's own machine."""

from __future__ import annotations

import collections
import linecache
import os
from collections.abc import Iterable
from typing import Any

from memray import AllocationRecord, FileReader
from memray.reporters.frame_tools import is_cpython_internal

from loaderscope.census.inspection import is_own_file, is_user_file
from loaderscope.model import words
from loaderscope.store import quotations

Place = tuple[str, str, int]
NO_STACK: Place = ("(no Python stack)", "", 0)
_SMALLER: Place = ("(smaller stacks)", "", 0)
_MOST_STACKS = 2000
_MOST_DEPTH = 150
_MOST_LINES = 20
_MOST_POINTS = 400
_MOST_TEXT = 300


def summarise(reader: FileReader, cells: dict[str, Any], directory: str) -> dict[str, Any]:
    frames = _Frames(cells, directory)
    metadata = reader.metadata
    held = _view(reader.get_leaked_allocation_records(), frames, metadata.has_native_traces)
    peak = _view(reader.get_high_watermark_allocation_records(), frames, metadata.has_native_traces)
    points = list(reader.get_memory_snapshots())
    return {
        "allocator": metadata.python_allocator,
        "allocations": metadata.total_allocations,
        "frames": frames.listed,
        "held": held,
        "peak": peak,
        "curve": [
            {"seconds": (point.time - points[0].time) / 1000, "rss": point.rss, "heap": point.heap}
            for point in points[:: -(1 + len(points) // _MOST_POINTS)][::-1]
        ],
    }


def _view(records: Iterable[AllocationRecord], frames: _Frames, native: bool) -> dict[str, Any]:
    stacks: dict[tuple[Place, ...], list[int]] = collections.defaultdict(lambda: [0, 0])
    lines: dict[Place, list[int]] = collections.defaultdict(lambda: [0, 0])
    for record in records:
        whole = record.stack_trace()
        if _is_ours(whole):
            continue
        python = _trimmed(whole)
        frames.python.update(python)
        shown = _trimmed(record.hybrid_stack_trace()) if native else python
        line = next((place for place in python if is_user_file(place[1])), python[0] if python else NO_STACK)
        for totals in (stacks[tuple(shown[:_MOST_DEPTH]) or (NO_STACK,)], lines[line]):
            totals[0] += record.size
            totals[1] += record.n_allocations
    ranked = sorted(stacks.items(), key=lambda item: -item[1][0])
    if rest := [totals for _, totals in ranked[_MOST_STACKS:]]:
        ranked[_MOST_STACKS:] = [((_SMALLER,), [sum(column) for column in zip(*rest, strict=True)])]
    return {
        "bytes": sum(size for _, (size, _) in ranked),
        "stacks": [
            {"bytes": size, "allocations": count, "frames": [frames.number(place) for place in stack]}
            for stack, (size, count) in ranked
        ],
        "lines": [
            {"bytes": size, "allocations": count, "frame": frames.number(place)}
            for place, (size, count) in sorted(lines.items(), key=lambda item: -item[1][0])[:_MOST_LINES]
        ],
    }


def _is_ours(stack: list[Place]) -> bool:
    """Made on one of the hook's threads. The one that started memray shows only the frames entered since."""
    hook = os.path.join("loaderscope", "hook", "")
    on_our_thread = any(is_own_file(file) and hook in file for _, file, _ in stack[-2:])
    return on_our_thread and not any("torch" in file or is_user_file(file) for _, file, _ in stack)


def _trimmed(stack: list[Place]) -> list[Place]:
    """A forked worker still has the trainer's frames below its own loop, and they would take the blame."""
    end = next((depth + 1 for depth, place in enumerate(stack) if place[0] == "_worker_loop"), len(stack))
    return [place for place in stack[:end] if not is_own_file(place[1]) and not is_cpython_internal(place)]


class _Frames:
    """Each frame once, with its source line, which no reader may fetch later."""

    def __init__(self, cells: dict[str, Any], directory: str) -> None:
        self.listed: list[dict[str, Any]] = []
        self.python: set[Place] = set()
        self._numbers: dict[Place, int] = {}
        self._cells = cells
        self._directory = directory

    def number(self, place: Place) -> int:
        if place not in self._numbers:
            self._numbers[place] = len(self.listed)
            function, file, line = place
            is_python = place in self.python
            shown = self._cells[file]["name"] if file in self._cells else quotations.mask_urls(file)
            texts = {"function": function, "file": shown, "source": self._source(file, line) if is_python else ""}
            self.listed.append(
                {key: words.printable(value[:_MOST_TEXT]) for key, value in texts.items()}
                | {"line": line if line > 0 else None, "user": is_python and is_user_file(file)}
            )
        return self._numbers[place]

    def _source(self, file: str, line: int) -> str:
        if file in self._cells:
            return quotations.source_line(self._cells[file]["lines"], line)
        path = os.path.join(self._directory, file)
        return quotations.source_line(linecache.getlines(path), line) if os.path.isfile(path) else ""
