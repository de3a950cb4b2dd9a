"""Running `loaderscope try` in tests, and finding what a trial has left behind."""

import json
import os
import subprocess
from pathlib import Path

import psutil

from loaderscope.trials import folder as folders

from support.jobs import LOADERSCOPE, cli, is_alive, wait_for


def tried(*arguments, **options):
    """The JSON of a trial that ran to its end."""
    done = cli("try", "--json", *arguments, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refused(*arguments, code=1, **options):
    """What a trial that could not run has printed."""
    done = cli("try", *arguments, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == code and "Traceback" not in done.stderr.splitlines()[-1], done.stderr
    return done.stderr


class RunningTrial:
    """A long trial against a run, once its first variant reads batches."""

    def __init__(self, run, *arguments):
        before = set(folders.trials_of(run))
        self.requester = subprocess.Popen(
            [*LOADERSCOPE, "try", str(run), "--fix", "prefetch=3", "--seconds", "300", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        (self.folder,) = wait_for(lambda: set(folders.trials_of(run)) - before, "the trial's folder")
        wait_for(lambda: self.state and self.state.variants[0].batches, lambda: f"batches in {self.state}")
        self.supervisor = psutil.Process(self.state.supervisor.pid)
        (events,) = self.folder.glob("variant-0/nodes/*/events.jsonl")
        started = (json.loads(line) for line in events.read_text().splitlines())
        self.reader = psutil.Process(next(event["pid"] for event in started if event["kind"] == "process"))
        self.snapshot = self.reader.parent()
        self.guard = self.supervisor.parent()
        self.work = Path(os.path.dirname(self.supervisor.net_connections("unix")[0].laddr))
        roots = (self.guard, self.snapshot)
        self.processes = {*roots, *(child for root in roots for child in root.children(recursive=True))}

    @property
    def state(self):
        return folders.load(self.folder)

    def wait_until_gone(self):
        def left():
            return [*filter(is_alive, self.processes), *filter(Path.exists, [self.work])]

        wait_for(lambda: not left(), lambda: f"the end of {left()}")
        wait_for(lambda: self.state.status != "running", "the trial's end")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.requester.kill()
        self.requester.wait()
