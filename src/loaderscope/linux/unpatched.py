"""Standard functions for code that runs inside the job, which may mock or freeze the usual ones.

A mock would give us false times, and count or use up calls that the job meant for itself. Binding early is not enough:
it may be in place when we are imported, and freezegun looks for the real functions in every module. So these are
second instances of the built-in modules, which nobody else knows of.
"""

from __future__ import annotations

from importlib import util
from importlib.machinery import BuiltinImporter
from io import open  # noqa: UP029 - `builtins.open` is the one that gets mocked
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["open", "posix", "time"]


def _second_instance(name: str) -> ModuleType:
    spec = BuiltinImporter.find_spec(name)
    assert spec is not None
    module = util.module_from_spec(spec)
    BuiltinImporter.exec_module(module)
    return module


if TYPE_CHECKING:
    import os as posix
    import time
else:
    posix = _second_instance("posix")
    time = _second_instance("time")
