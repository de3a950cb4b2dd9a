"""A helper process's log in the run folder. People share that, so an error's places go in and its message does not."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from loaderscope import __version__
from loaderscope.model import words
from loaderscope.model.entries import Program
from loaderscope.store import files, quotations

_FOLDER = "logs"
_MOST_BYTES = 256 * 1024

_place: tuple[Path, str] | None = None


def start(folder: Path, program: Program) -> None:
    """Uncaught errors are logged from now on. Where nothing can be written, the process goes on."""
    global _place
    name = program.name.lower().replace("_", "-")
    with contextlib.suppress(OSError):
        (folder / _FOLDER).mkdir(mode=0o700, exist_ok=True)
        _place = (folder, f"{_FOLDER}/{name}.{os.uname().nodename}.log")
    sys.excepthook = lambda kind, error, trace: failure("ended by an error", error)
    note(f"started: loaderscope {__version__}, Python {sys.version.split()[0]}, Linux {os.uname().release}")


def note(text: str) -> None:
    """Only for our own words, and for text that the run stores anyway."""
    if _place is None:
        return
    # Never held open: that would keep the file system from being unmounted or made read-only.
    with contextlib.suppress(OSError), open(files.append_inside(*_place), "ab") as file:
        if file.tell() < _MOST_BYTES:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} [{os.getpid()}] {text}\n".encode(errors="replace"))


def failure(what: str, error: BaseException) -> None:
    note("\n".join([f"{what}:", *quotations.outline("".join(traceback.format_exception(error)))]))


def read(run: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each log of a run and of its trials, by its path inside the run."""
    for path in sorted(run.glob(f"**/{_FOLDER}/*.log")):
        inside = path.relative_to(run)
        with contextlib.suppress(OSError), files.open_inside(run, *inside.parts) as file:
            text = file.read(2 * _MOST_BYTES).decode(errors="replace")
            yield inside, [words.printable(line) for line in text.splitlines()]
