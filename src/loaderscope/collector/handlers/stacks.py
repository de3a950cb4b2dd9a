"""The stacks of the trainers and workers: from the helper thread, or by signal from one that holds the GIL."""

from __future__ import annotations

import ctypes
import linecache
import os
import re
from typing import Any

from loaderscope.census.inspection import is_own_file, is_user_file
from loaderscope.collector.desk import Desk, Task
from loaderscope.collector.processes import Tracked
from loaderscope.linux import procfs
from loaderscope.model import records, words
from loaderscope.store import files, quotations

_HELPER_PATIENCE = 1.5
_SIGNAL_PATIENCE = 1.5
_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?+) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U(00(?:0[0-9a-f]|10)[0-9a-f]{4}))")


def handle(desk: Desk, process: Tracked | None) -> Task[dict[str, Any]]:
    wanted = [process] if process else [each for each in desk.job.processes.live.values() if each.role != "other"]
    pending = [stack_of(desk, each, user_asked=True) for each in wanted]
    stacks = []
    while pending:
        for task in list(pending):
            try:
                next(task)
            except StopIteration as finished:
                pending.remove(task)
                stacks.append(finished.value)
        if pending:
            yield
    return {"processes": stacks}


def stack_of(desk: Desk, process: Tracked, *, user_asked: bool = False) -> Task[dict[str, Any]]:
    """Frames come innermost first. With none, "missing" says why."""
    asked = desk.recorder.now()
    why = "It is stopped, or too busy to answer." if process.hooked else "The hook is not running in it."
    answer = yield from desk.ask(process, "stacks", _HELPER_PATIENCE)
    if answer is None or "error" in answer:
        frames: list[dict[str, Any]] = []
        if process.hooked and process.ended is None and process.heard < asked:
            frames = yield from _by_signal(desk, process)
        elif process.hooked and user_asked:
            # It makes progress, so it lets go of the GIL now and then. A signal could catch its frames changing.
            frames = ((yield from desk.ask(process, "stacks", _SIGNAL_PATIENCE)) or {}).get("frames", [])
        elif user_asked and _is_attached(desk):
            # py-spy pauses the process for a moment, which only a user may decide.
            from loaderscope.collector import pyspy

            frames, reason = yield from pyspy.stack_of(desk, process)
            why = reason or why
        fetch = process.fetch
        answer = {
            "frames": frames,
            "indices": list(fetch.indices) if fetch else [],
            "fetching_seconds": fetch and desk.recorder.now() - fetch.since,
        }
    missing = None if answer["frames"] else "It has ended." if process.ended else why
    identity = {"pid": process.pid, "rank": process.rank, "role": process.role, "worker": process.worker}
    return identity | {"loader": process.loader and process.loader.number, "missing": missing} | answer


def _is_attached(desk: Desk) -> bool:
    return (files.read_object(desk.recorder.folder, "node.json") or {}).get("mode") == "attach"


def _by_signal(desk: Desk, process: Tracked) -> Task[list[dict[str, Any]]]:
    number, thread = process.listener or (None, 0)
    caught = re.search(rb"SigCgt:\s+(\w+)", procfs.read(f"/proc/{process.pid}/status"))
    tgkill = getattr(ctypes.CDLL(None), "tgkill", None)
    # Without its handler, the signal would kill the process.
    if not number or not caught or not int(caught[1], 16) >> (number - 1) & 1 or tgkill is None:
        return []
    path = os.path.join(desk.spool.path, records.traceback_file(process.pid))
    if not _still_open(process.pid, path):
        return []
    os.truncate(path, 0)
    tgkill(process.pid, thread, number)
    deadline = desk.recorder.now() + _SIGNAL_PATIENCE
    before = b""
    while desk.recorder.now() < deadline and not desk.closing:
        yield
        text = before
        before = procfs.read(path)
        if text and text == before:
            os.truncate(path, 0)
            return parse_dump(text)
    return []


def _still_open(pid: int, path: str) -> bool:
    """A job that closed our descriptor may have a file of its own at that number."""
    return os.path.realpath(path) in procfs.open_paths(pid).values()


def parse_dump(dump: bytes) -> list[dict[str, Any]]:
    """The frames of the thread that loads batches, from faulthandler's text."""
    threads = [found for block in dump.decode(errors="replace").split("\n\n") if (found := _FRAME.findall(block))]
    loading = [frames for frames in threads if any("torch/utils/data/" in file for file, _, _ in frames)]
    frames = []
    for file, line, function in (loading or threads or [[]])[-1]:
        if not is_own_file(file):
            frames.append(_frame(_unescaped(function), _unescaped(file), int(line) if line.isdecimal() else None))
        if function == "_worker_loop":
            break
    return frames


def _frame(function: str, file: str, line: int | None) -> dict[str, Any]:
    user = is_user_file(file)
    readable = user and os.path.isabs(file) and os.path.isfile(file)
    source = words.printable(quotations.source_line(linecache.getlines(file), line)) if readable else ""
    return {"function": function, "file": quotations.mask_urls(file), "line": line, "user": user, "source": source}


def _unescaped(name: str) -> str:
    """faulthandler writes only ASCII."""
    return words.printable(_ESCAPE.sub(lambda match: chr(int(match[1] or match[2] or match[3], 16)), name))
