"""Cutting a fresh fork off from the job: its descriptors, its signals, its helper processes and its process group."""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import importlib
import multiprocessing.process
import multiprocessing.util
import os
import signal
import stat
import sys
import tempfile
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from loaderscope import records
from loaderscope.census import inspection
from loaderscope.census.walker import loader_roots, walk
from loaderscope.collector import procfs
from loaderscope.errors import LoaderscopeError
from loaderscope.fixes import descriptors
from loaderscope.fixes.base import Target
from loaderscope.sandbox import mappings, workplace

_HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_COLLECTIVES = """all_gather all_gather_into_tensor all_gather_object all_reduce all_to_all barrier broadcast
    broadcast_object_list gather gather_object init_process_group irecv isend monitored_barrier new_group recv reduce
    reduce_scatter scatter scatter_object_list send"""

_kept: list[object] = []
"""What was replaced. Its finalizers must never run."""


def hook() -> Any:
    """The hook's patches. The hook stands above the sandbox, and this is the one place that reaches up to it."""
    return importlib.import_module("loaderscope.hook.patches")


def obstacle(loader: Any) -> str | None:
    """Why a snapshot of a live job cannot be kept from changing it."""
    for place in walk(loader_roots(loader), seconds=1):
        if inspection.is_a(place.value, "multiprocessing.managers", "BaseProxy"):
            return f"{place.path} lives in a multiprocessing manager, where a snapshot would change it for the job too"
    if loader.num_workers and Target(loader.dataset, loader).start_method != "fork":
        for span in mappings.shared_spans():
            if span.path.startswith("/dev/shm/") and "/sem." not in span.path and os.path.exists(span.path):
                return f"its workers could open the job's shared memory {span.path} by name"
    return None


def cut_off(positions: Mapping[int, descriptors.Position], work: str) -> None:
    """`positions` were taken before the fork."""
    hook().uninstall()
    for name in (records.SPOOL_VARIABLE, records.FIX_VARIABLE, records.REPLAY_VARIABLE):
        os.environ.pop(name, None)
    _reset_signals()
    if failed := descriptors.unshare(positions):
        raise LoaderscopeError(f"it would move the job's position in {failed[0]}")
    _swap_descriptors(keep=mappings.make_private())
    _silence_streams()
    os.environ["TMPDIR"] = tempfile.tempdir = os.path.join(work, "tmp")
    os.environ.setdefault("PYTHONHASHSEED", "0")  # for workers that are spawned
    sys.dont_write_bytecode = True
    _forget_helpers(work)
    _leave_torch()


def _reset_signals() -> None:
    """The job's handlers would save a checkpoint, or wake its event loop."""
    signal.set_wakeup_fd(-1)
    faulthandler.disable()
    for number in signal.valid_signals():
        if callable(handler := signal.getsignal(number)):
            _kept.append(handler)
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _swap_descriptors(keep: Collection[int]) -> None:
    """Numbers stay taken, since the objects that own them live on."""
    opened = procfs.open_paths(os.getpid())
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor, path in opened.items():
        with contextlib.suppress(OSError):  # closed since the listing, as the listing's own is
            kind = os.fstat(descriptor).st_mode
            access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            is_file = stat.S_ISREG(kind) and descriptor > 2
            is_harmless = stat.S_ISDIR(kind) or path in _HARMLESS_DEVICES or (is_file and access == os.O_RDONLY)
            if not is_harmless and descriptor not in keep:
                _replace(descriptor, null, readable=is_file and access == os.O_RDWR)
    if null > 2:
        os.close(null)


def _replace(descriptor: int, null: int, *, readable: bool) -> None:
    """A file that is open for update, as sqlite's are, can still be read."""
    inheritable, fresh = os.get_inheritable(descriptor), null
    if readable:
        with contextlib.suppress(OSError):
            fresh = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(fresh, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(fresh, descriptor, inheritable)
    if fresh != null:
        os.close(fresh)


def _silence_streams() -> None:
    """A notebook's streams would connect to the kernel anew, and log handlers still hold them."""
    for stream in (sys.stdout, sys.stderr):
        _kept.append(stream)
        with contextlib.suppress(TypeError):
            vars(stream).update(write=len, flush=bool)
    sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115 - for the life of the process


def _forget_helpers(work: str) -> None:
    """The job's children, forkserver, resource tracker and temporary folder are not this process's to use."""
    state: Any = multiprocessing.process
    finalizers = vars(multiprocessing.util)["_finalizer_registry"]
    _kept.extend([state._children, dict(finalizers)])
    state._children = set()
    finalizers.clear()
    settings = state.current_process()._config
    settings.pop("tempdir", None)
    settings.update(daemon=False, semprefix=f"/{workplace.semaphore_prefix(work)}")
    for module, name in (("forkserver", "_forkserver"), ("resource_tracker", "_resource_tracker")):
        if helper := getattr(sys.modules.get(f"multiprocessing.{module}"), name, None):
            preloaded = {key: value for key, value in vars(helper).items() if key == "_preload_modules"}
            helper.__init__()
            vars(helper).update(preloaded)


def _leave_torch() -> None:
    import torch

    torch.set_num_threads(1)  # OpenMP's threads did not survive the fork
    torch.multiprocessing.set_sharing_strategy("file_descriptor")  # the other talks to the job's manager process
    sys.modules["torch.utils.data._utils.signal_handling"].__dict__["_SIGCHLD_handler_set"] = False
    for name in _COLLECTIVES.split():
        if hasattr(torch.distributed, name):
            setattr(torch.distributed, name, _refuse_collective)


def _refuse_collective(*args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError("This loader talks to the other ranks, and a trial runs outside the job's process group.")
