"""The process that supervises a trial, and the guard above it. If either is killed, the other cleans up."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import socket
import subprocess
import sys
import traceback
from pathlib import Path

from loaderscope.linux import memory_file, process_tree, programs
from loaderscope.linux.programs import own_environment
from loaderscope.model.entries import Program
from loaderscope.model.errors import LoaderscopeError
from loaderscope.store import log
from loaderscope.trials import folder as folders
from loaderscope.trials import wire, work_folder
from loaderscope.trials.plan import Plan


def start(plan: Plan, folder: Path) -> tuple[str, subprocess.Popen[bytes]]:
    """Returns the work folder, where a snapshot can connect from now on, and a short-lived child to wait for."""
    work = work_folder.create()
    try:
        with wire.listen(work) as listener, open(memory_file.create("loaderscope-plan"), "w+") as settings:
            # Not as arguments, which every user can read: a command may hold secrets.
            json.dump([dataclasses.asdict(plan), str(folder), work, listener.fileno()], settings)
            settings.seek(0)
            return work, subprocess.Popen(
                programs.command(Program.SUPERVISOR),
                stdin=settings,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=own_environment(),
                cwd="/",
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
    except OSError as error:
        work_folder.remove(work)
        raise LoaderscopeError(f"Cannot start the trial: {error.strerror}. Free some memory or processes.") from error


def main() -> None:
    fields, folder, work, descriptor = json.load(sys.stdin)
    listener = socket.socket(fileno=descriptor)
    listener.set_inheritable(False)
    if os.fork():
        os._exit(0)  # whoever asked gains no child
    process_tree.adopt_orphans()
    try:
        if supervisor := os.fork():
            listener.close()
            os.waitpid(supervisor, 0)
        else:
            process_tree.adopt_orphans()
            _supervise(Plan(**fields), Path(folder), work, listener)
    finally:
        _clean_up(work)


def _supervise(plan: Plan, folder: Path, work: str, listener: socket.socket) -> None:
    from loaderscope.trials.supervisor.comparison import compare
    from loaderscope.trials.supervisor.trial import SupervisedTrial

    log.start(folder, Program.SUPERVISOR)
    trial = SupervisedTrial(plan, folder, work, listener)
    try:
        trial.save()
        status, error = compare(trial)
    except Exception as fault:  # noqa: BLE001 - nobody reads this process's output, so the folder must say it
        log.failure("the trial failed", fault)
        status = "failed"
        error = f"The trial failed through a fault of loaderscope.\n{traceback.format_exc()}"
    log.note(f"ended: {status}")
    listener.close()
    _clean_up(work)
    folders.close(trial.state, status, error)
    with contextlib.suppress(OSError):
        trial.save()


def _clean_up(work: str) -> None:
    process_tree.kill_descendants(os.getpid())
    process_tree.reap()
    work_folder.remove(work)
