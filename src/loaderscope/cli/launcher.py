"""`loaderscope run`: start the job with the hook armed, then its collector, and exit as the job did."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from loaderscope import hook, records
from loaderscope.cli import run_options, signals
from loaderscope.cli.run_options import RunOptions
from loaderscope.collector import jobs
from loaderscope.collector.launch import Recording
from loaderscope.collector.recorder import disk_cap
from loaderscope.errors import LoaderscopeError
from loaderscope.store import creation
from loaderscope.words import printable

GATE_FAILED = 3
_SUMMARY_PATIENCE = 5.0


def launch(arguments: list[str]) -> int:
    options = run_options.parse(arguments)
    node = create_node(options)
    code, causes = supervise(options, node)
    if options.fail_on and causes is None:
        raise LoaderscopeError("--fail-on could not be checked, as the run is unreadable. Record it in another folder.")
    failing = sorted(cause for cause in causes or () if {cause, "any"} & set(options.fail_on))
    if failing:
        say(f"--fail-on matched {', '.join(failing)}.")
        return GATE_FAILED
    return signals.exit_like(code)


def create_node(options: RunOptions) -> Path:
    disk_cap()
    job = jobs.job_name(options.command, os.environ, joins=options.out is not None)
    return creation.create_node(
        options.out, options.command, mode="run", environment=os.environ, directory=os.getcwd(), job=job
    )


def supervise(options: RunOptions, node: Path) -> tuple[int, set[str] | None]:
    """Run the job to its end. Returns its exit code, and the causes that it was warned of, if known."""
    recording, relay = Recording(node), signals.Relay()
    try:
        # Every descriptor that we inherited is the job's, as a scheduler or a shell meant it.
        job = subprocess.Popen(options.command, env=job_environment(recording.spool, options.fixes), close_fds=False)
    except OSError as error:
        recording.finish(None)
        shutil.rmtree(node, ignore_errors=True)
        raise LoaderscopeError(f"Cannot start {options.command[0]!r}: {error.strerror}. Check the command.") from error
    relay.follow(job)
    with contextlib.ExitStack() as page:
        try:
            recording.start(job.pid, mode="run", memory_limit=options.memory_limit)
            if options.serve:
                from loaderscope.ui import background

                say(f"the page is at {page.enter_context(background.serving(node.parent.parent))}")
        except Exception as error:  # noqa: BLE001 - whatever fails here, the job must not be abandoned
            say(f"{error} The job runs on.")
        code = relay.wait()
        recording.finish(code)
    relay.restore()
    causes: list[set[str]] = []
    # On a thread, so that a stalled file system cannot keep us from exiting.
    summary = threading.Thread(target=_summarise, args=(node, causes), daemon=True)
    summary.start()
    summary.join(None if options.fail_on else _SUMMARY_PATIENCE)
    return code, next(iter(causes), None)


def job_environment(spool: str, fixes: str = "") -> dict[str, str]:
    path = os.pathsep.join(filter(None, [hook.SITE_FOLDER, os.environ.get("PYTHONPATH")]))
    environment = {name: value for name, value in os.environ.items() if name != records.FIX_VARIABLE}
    environment |= {"PYTHONPATH": path, records.SPOOL_VARIABLE: spool}
    return environment | ({records.FIX_VARIABLE: fixes} if fixes else {})


def _summarise(node: Path, causes: list[set[str]]) -> None:
    from loaderscope.cli import summary

    try:
        lines, warned, _ = summary.closing(node)
        causes.append(warned)
    except LoaderscopeError as error:
        lines = [f"the run could not be read back. {error}"]
    for line in lines:
        say(line)


def say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr is not None:
            print(f"loaderscope: {printable(text)}", file=sys.stderr, flush=True)
