"""Turning memray on and off inside the job, so that it leaves nothing behind: not here, and not in a fork."""

from __future__ import annotations

import contextlib
import logging
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Iterator
from types import ModuleType

from loaderscope.hook import helper, trainer
from loaderscope.linux import open_files
from loaderscope.linux.interruptions import hold_across_forks
from loaderscope.model import words
from loaderscope.model.errors import LoaderscopeError

_THREAD_PATCHES = ("_name", "_ident")
_SAMPLE_MILLISECONDS = 50
_FORK_PATIENCE = 5.0

_tracker: contextlib.AbstractContextManager[object] | None = None
# Held across a fork, or the child could inherit memray half started, with its own lock taken.
_switching = threading.RLock()


@contextlib.contextmanager
def tracking(descriptor: int, *, native: bool, python_allocators: bool) -> Iterator[None]:
    global _tracker
    _refuse_if_misnamed()
    memray = _import_memray()
    with _switching:
        _refuse_if_profiled()
        memray.set_log_level(logging.CRITICAL)  # its warnings would land in the job's standard error
        # The aggregated format would be empty after a kill. The full one is readable up to its last record.
        destination = memray.FileDestination(open_files.link_to(descriptor), overwrite=True, compress_on_exit=False)
        _tracker = memray.Tracker(
            destination=destination,
            native_traces=native,
            trace_python_allocators=python_allocators,
            memory_interval_ms=_SAMPLE_MILLISECONDS,
        ).__enter__()
        # However busy the machine, Python must not shut down while memray runs.
        stop = multiprocessing.util.Finalize(None, _stop, exitpriority=101)
    try:
        yield
    finally:
        _stop()
        stop.cancel()


def is_on() -> bool:
    return _tracker is not None


def _stop() -> None:
    global _tracker
    with _switching:
        if _tracker is not None:
            tracker = _tracker
            _tracker = None
            tracker.__exit__(None, None, None)


def _import_memray() -> ModuleType:
    try:
        memray = helper.import_safely("memray")
        with contextlib.suppress(ModuleNotFoundError):
            helper.import_safely("memray.reporters.module_tools")  # which a tracker imports as it starts
    except ImportError as error:
        raise LoaderscopeError(
            f"The job cannot import memray ({error}). Install it with `{sys.executable} -m pip install memray`."
        ) from error
    return memray


def _refuse_if_misnamed() -> None:
    """memray fails to start in code whose path is not UTF-8, and later gives its allocations to the caller."""
    for module in list(sys.modules.values()):
        if not issubclass(type(module), ModuleType):
            continue
        file = object.__getattribute__(module, "__dict__").get("__file__")  # `getattr` would load a lazy module
        if type(file) is str and words.encodable(file) != file:
            raise LoaderscopeError(
                f"memray cannot capture code whose path is not UTF-8: {words.encodable(file)}. Rename it."
            )


def _refuse_if_profiled() -> None:
    if any(name in vars(threading.Thread) for name in _THREAD_PATCHES):
        raise LoaderscopeError(
            "The job already runs under memray, which allows one capture at a time. "
            "Read that capture, or start the job without `memray run`."
        )
    profilers = [getattr(each, "profiler", type(None)) for each in list(trainer.iterations)]
    others = [kind for kind in profilers if kind is not type(None) and not kind.__module__.startswith("memray")]
    if others or threading.getprofile() is not None:
        raise LoaderscopeError(
            "Another profiler runs in that process, and memray would turn it off. Capture once it has finished."
        )


def _after_fork() -> None:
    """memray stops recording in a child, but leaves its patches, which slow every call and block the next capture."""
    global _tracker
    if _tracker is not None:
        _tracker = None
        sys.setprofile(None)
        threading.setprofile(None)
        for name in _THREAD_PATCHES:
            with contextlib.suppress(AttributeError):
                delattr(threading.Thread, name)


hold_across_forks(_switching, _FORK_PATIENCE)
os.register_at_fork(after_in_child=_after_fork)
