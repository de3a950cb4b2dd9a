"""Whether there is an NVIDIA driver, found out without `pynvml`, which takes 3 MiB."""

import ctypes
import functools
import importlib
import sys
import types

MISSING = "No NVIDIA driver was found on this node."


@functools.cache
def is_installed() -> bool:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def import_binding() -> None:
    """`pynvml` imports `ctypes.util` and never uses it. That would bring a megabyte of modules, so it is put off."""
    if "pynvml" in sys.modules or "ctypes.util" in sys.modules:
        return
    deferred = types.ModuleType("ctypes.util")
    vars(deferred)["find_library"] = lambda name: importlib.import_module("ctypes.util").find_library(name)
    sys.modules["ctypes.util"] = deferred
    try:
        importlib.import_module("pynvml")
    finally:
        del sys.modules["ctypes.util"]
