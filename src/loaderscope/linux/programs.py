"""The one way to start a process of ours. It works with any Python, whether or not that has this package."""

from __future__ import annotations

import os
import sys

from loaderscope.model import marks
from loaderscope.model.entries import Program

_BOOT = os.path.join(os.path.dirname(__file__), "boot.py")


def command(program: Program, *arguments: str, python: str | None = None, flags: tuple[str, ...] = ()) -> list[str]:
    return [python or sys.executable, *flags, _BOOT, program.value, *arguments]


def own_environment() -> dict[str, str]:
    """For a process of ours that a job starts: it is not hooked, and not counted as part of the job."""
    dropped = (marks.SPOOL_VARIABLE, marks.FIX_VARIABLE)
    return {name: value for name, value in os.environ.items() if name not in dropped} | {marks.OURS_VARIABLE: "1"}
