"""The process that moves a finished capture from the job's memory into the run folder, and summarises it.

It is apart from the collector, which must never wait on a disk, or die with memray's native reader.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from loaderscope import words
from loaderscope.flamegraph import layout
from loaderscope.store import files, secrets

_PIECE = 4 * words.MIB


def main() -> None:
    signal.alarm(layout.SUMMARY_PATIENCE)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, this goes before the job
    settings = json.loads(sys.argv[2])
    folder, (capture, cells) = Path(settings["folder"]), settings["descriptors"]
    summary: dict[str, Any]
    command = ""
    try:
        from memray import FileReader

        from loaderscope.flamegraph.summarise import summarise

        reader = FileReader(f"/proc/self/fd/{capture}")
        command = reader.metadata.command_line
        sources = files.parse_object(os.pread(cells, files.MOST_JSON_BYTES, 0)) or {}
        summary = summarise(reader, sources, settings["directory"])
    except (OSError, RuntimeError, ValueError, MemoryError, ImportError) as error:
        summary = {"error": f"memray could not read it ({words.printable(str(error))[:200]})"}
    with contextlib.suppress(OSError):  # on a full disk, the summary is worth more than memray's own file
        _copy(capture, folder / layout.MEMRAY_FILE, command)
    files.write_object(folder / layout.STACKS_FILE, summary)


def _copy(capture: int, target: Path, command: str) -> None:
    draft, size = target.with_name(f".{target.name}"), os.fstat(capture).st_size
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            for offset in range(0, size, _PIECE):
                piece = os.pread(capture, _PIECE, offset)
                file.write(piece if offset else _without_secrets(piece, command))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _without_secrets(head: bytes, command: str) -> bytes:
    """memray's header holds the job's arguments. The masked ones must take the same room."""
    masked = " ".join(secrets.mask_command(command.split(" "))).encode(errors="replace")
    plain = command.encode(errors="replace")
    return head.replace(plain, masked[: len(plain)].ljust(len(plain)), 1)
