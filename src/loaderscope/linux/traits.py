"""What /proc tells about the part that a process plays in a job. Nothing here stops it or runs code in it."""

from __future__ import annotations

import contextlib
import os
import re
import signal

from loaderscope.linux import procfs

_WORKER_NAME = "pt_data_worker"
_WORKER_SIGNALS = {signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV, signal.SIGTERM}
_FORKED_WITHOUT_EXEC = 0x40
_LAUNCHER = re.compile(r"(.*/)?(torchrun|accelerate|accelerate-launch|deepspeed)|torch\.distributed\.(run|launch)")
_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "LOCAL_RANK")
_SEMAPHORE = re.compile(rb" (\d+) +/dev/shm/sem\.")


def status(pid: int) -> dict[str, str]:
    """Empty for a process that is gone."""
    lines = procfs.read(f"/proc/{pid}/status").decode(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def parent(pid: int) -> int:
    return int(status(pid).get("PPid", 0))


def command(pid: int) -> list[str]:
    return os.fsdecode(procfs.read(f"/proc/{pid}/cmdline")).rstrip("\0").split("\0")


def link(pid: int, name: str) -> str | None:
    """Where "exe" or "cwd" points."""
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/{name}")
    return None


def interpreter(pid: int) -> str | None:
    """The path that it was started by. The kernel resolves links, which leads out of a virtual environment."""
    resolved = link(pid, "exe")
    typed = command(pid)[0]
    folders = [""] if os.sep in typed else procfs.environment(pid).get("PATH", "").split(os.pathsep)
    paths = (os.path.abspath(os.path.join(link(pid, "cwd") or "", folder, typed)) for folder in folders)
    return next((path for path in paths if os.path.realpath(path) == resolved), resolved)


def has_torch(pid: int) -> bool:
    return b"/libtorch_python." in procfs.read(f"/proc/{pid}/maps")


def is_python(pid: int) -> bool:
    program = os.path.basename(link(pid, "exe") or "")
    return "python" in program.lower() or b"/libpython3" in procfs.read(f"/proc/{pid}/maps") or has_torch(pid)


def is_launcher(pid: int) -> bool:
    return any(_LAUNCHER.fullmatch(word) for word in command(pid)[:3])


def is_worker(pid: int) -> bool:
    """New torch names its workers. Old torch and torchdata do not, but all of them catch the same four signals."""
    own = status(pid)
    above = status(int(own.get("PPid", 0)))
    if own.get("Name") == _WORKER_NAME:
        return above.get("Name") != _WORKER_NAME
    caught = _caught(own)
    caught_above = _caught(above)
    # faulthandler catches three of them and SIGILL, and any fork inherits them, so that alone proves nothing.
    is_own_doing = caught_above & _WORKER_SIGNALS != _WORKER_SIGNALS and (
        signal.SIGILL not in caught or signal.SIGILL in caught_above
    )
    return caught >= _WORKER_SIGNALS and is_own_doing and start_method(pid) is not None and has_torch(pid)


def _caught(fields: dict[str, str]) -> set[int]:
    mask = int(fields.get("SigCgt", "0"), 16)
    return {number for number in range(1, 32) if mask >> (number - 1) & 1}


def start_method(pid: int) -> str | None:
    """How multiprocessing started this process. None for a program that was started in another way."""
    fields = procfs.stat_fields(f"/proc/{pid}/stat")
    if len(fields) > 6 and int(fields[6]) & _FORKED_WITHOUT_EXEC:
        return "forkserver" if _is_forkserver(int(fields[1])) else "fork"
    return "spawn" if "--multiprocessing-fork" in command(pid) else None


def _is_forkserver(pid: int) -> bool:
    return any("multiprocessing.forkserver" in word for word in command(pid)) and start_method(pid) is None


def trainer_of(worker: int) -> int:
    above = parent(worker)
    return parent(above) if _is_forkserver(above) else above


def rank(pid: int) -> int | None:
    """As its launcher gave it. What a process sets for itself does not show from outside."""
    environment = procfs.environment(pid)
    return next((int(environment[name]) for name in _RANK_VARIABLES if environment.get(name, "").isdecimal()), None)


def semaphores(pid: int) -> set[bytes]:
    return set(_SEMAPHORE.findall(procfs.read(f"/proc/{pid}/maps")))
