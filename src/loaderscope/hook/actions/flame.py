"""A memray capture of this process.

It is written to a nameless file in memory, which the collector opens through /proc. So the job never meets a disk, a
kill loses nothing, and nothing can be left behind.
"""

from __future__ import annotations

import contextlib
import json
import linecache
import os
from collections.abc import Iterator

from loaderscope.census.inspection import shown_file
from loaderscope.hook import channel, helper, tracking
from loaderscope.hook.actions import vitals
from loaderscope.linux import memory_file
from loaderscope.linux.unpatched import posix, time
from loaderscope.model import spool
from loaderscope.model.actions import ReadVitals
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.probes import CaptureEnded, CaptureEnding, StartCapture

_LOOK_SECONDS = 0.05
_HANDOVER_PATIENCE = 20.0
_MOST_VITALS = 200
_VITALS_SHARE = 0.02
_MOST_CELL_CHARACTERS = 2**21

opened: set[str] = set()
cancelled: set[str] = set()


def answer(request: StartCapture) -> CaptureEnded:
    """Tells the collector once memray runs, and answers once it has stopped."""
    name = request.name
    if time.monotonic() > request.expires or tracking.is_on():
        raise LoaderscopeError("The process was too busy to start the capture in time. Try again.")
    with _memory_file(name) as capture, _memory_file(f"{name}-cells") as cells:
        posix.write(cells, json.dumps(_cells()).encode())
        with tracking.tracking(capture, native=request.native, python_allocators=request.python_allocators):
            began = time.monotonic()
            channel.send(spool.CaptureBegan(name, at=began, descriptors=[capture, cells], directory=_directory()))
            ended = _hold(name, capture, request.seconds, request.most_bytes)
            lasted = time.monotonic() - began
            last = vitals.answer(ReadVitals())
        while name not in opened and time.monotonic() < began + _HANDOVER_PATIENCE and not helper.stopping.wait(0.02):
            channel.flush()
    opened.discard(name)
    cancelled.discard(name)
    return CaptureEnded(ended=ended, seconds=lasted, vitals=last)


def _hold(name: str, capture: int, seconds: float, most_bytes: int) -> CaptureEnding:
    """Why the capture ends."""
    deadline = time.monotonic() + seconds
    vitals_due = 0.0
    while (now := time.monotonic()) < deadline:
        if now >= vitals_due:
            found = vitals.answer(ReadVitals())
            channel.send(spool.CaptureVitals(name, found))
            vitals_due = now + max(0.25, seconds / _MOST_VITALS, found.cost / _VITALS_SHARE)
        if helper.stopping.wait(min(_LOOK_SECONDS, deadline - now)) or not tracking.is_on():
            return "stopped"
        if name in cancelled:
            return "cancelled"
        if posix.fstat(capture).st_size >= most_bytes:
            return "size"
    return "time"


@contextlib.contextmanager
def _memory_file(name: str) -> Iterator[int]:
    try:
        descriptor = memory_file.create(f"loaderscope-capture-{name}", sealable=True)
    except OSError as error:
        raise LoaderscopeError(
            f"The process cannot open a file for the capture: {error.strerror}. Raise its `ulimit -n`."
        ) from error
    ours = posix.fstat(descriptor)
    try:
        yield descriptor
    finally:
        with contextlib.suppress(OSError):
            if os.path.samestat(ours, posix.fstat(descriptor)):  # the job may have closed it, and reused the number
                posix.close(descriptor)


def _cells() -> dict[str, dict[str, str | list[str]]]:
    """Source that is in no file, such as a notebook's cells, newest first."""
    cells: dict[str, dict[str, str | list[str]]] = {}
    left = _MOST_CELL_CHARACTERS
    for file, entry in reversed(list(linecache.cache.items())):
        if len(entry) == 4 and entry[1] is None and sum(map(len, entry[2])) <= left:
            cells[file] = {"name": shown_file(file), "lines": entry[2]}
            left -= sum(map(len, entry[2]))
    return cells


def _directory() -> str:
    try:
        return posix.getcwd()
    except FileNotFoundError:
        return "/"
