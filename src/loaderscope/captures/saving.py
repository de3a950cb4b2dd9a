"""The process that moves a finished capture from the job's memory into the run folder, and summarises it.

It is apart from the collector, which must never wait on a disk, or die with memray's native reader.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
from pathlib import Path

from loaderscope.captures import header, layout
from loaderscope.linux import open_files, priority
from loaderscope.model import words
from loaderscope.model.captures import CaptureSummary, Cell, SaverSettings, SummaryFailure
from loaderscope.model.entries import Program
from loaderscope.model.events import NodeInfo
from loaderscope.store import checked, files, home, log

_PIECE = 4 * words.MIB


def main(described: str) -> None:
    signal.alarm(layout.SUMMARY_PATIENCE)
    priority.go_first_when_memory_runs_out()
    settings = SaverSettings(**json.loads(described))
    folder = Path(settings.folder)
    log.start(folder, Program.CAPTURE_SAVER)
    capture, cells = settings.descriptors
    summary: CaptureSummary | SummaryFailure
    command = None
    try:
        from memray import FileReader

        from loaderscope.captures.summarise import summarise

        reader = FileReader(open_files.link_to(capture))
        command = reader.metadata.command_line
        sources = files.parse_object(os.pread(cells, files.MOST_JSON_BYTES, 0)) or {}
        summary = summarise(reader, {file: Cell(**cell) for file, cell in sources.items()}, settings.directory)
    except (OSError, RuntimeError, ValueError, MemoryError, ImportError) as error:
        log.failure("memray could not read the capture", error)
        summary = SummaryFailure(error=f"memray could not read it ({words.printable(str(error))[:200]})")
    if command is not None:
        with contextlib.suppress(OSError):  # on a full disk, the summary is worth more than memray's own file
            _copy(capture, folder, command)
    files.write_object(folder / layout.STACKS_FILE, dataclasses.asdict(summary))


def _copy(capture: int, folder: Path, command: str) -> None:
    """Nothing is copied unless its arguments are found, and so can be masked."""
    head = os.pread(capture, _PIECE, 0)
    start = head.find(command.encode(errors="replace") + b"\0", header.USUAL_START)
    if start < 0:
        return
    about = checked.read(NodeInfo, folder.parent.parent, home.NODE_FILE)
    with files.replacing(folder / layout.MEMRAY_FILE) as file:
        file.write(header.without_secrets(head, start, about.command if about else []))
        for offset in range(len(head), os.fstat(capture).st_size, _PIECE):
            file.write(os.pread(capture, _PIECE, offset))
