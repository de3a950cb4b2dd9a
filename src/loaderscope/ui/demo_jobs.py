"""The demo's jobs: one runs at a time, and none outlives the demo, even if that is killed."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from loaderscope import examples
from loaderscope.model.errors import LoaderscopeError
from loaderscope.store import home

# When our end of its pipe closes, it interrupts the job's group as Ctrl-C would, so that temporary files are removed.
_KEEPER = """read -r _; kill -INT "-$1"
for _ in $(seq 100); do kill -0 "-$1" || exit 0; sleep 0.1; done
kill -KILL "-$1"
"""


class _DemoJob:
    def __init__(self, example: str) -> None:
        name = f"demo-{example}-{time.strftime('%m%d-%H%M%S')}"
        self.path = home.runs_home() / name
        if self.path.exists():
            self.path = self.path.with_name(f"{name}-{os.urandom(2).hex()}")
        self._is_ending = False
        command = ["run", "--out", str(self.path), "--", sys.executable, str(examples.script(example))]
        self._job = subprocess.Popen(
            [sys.executable, "-m", "loaderscope", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER, "keeper", str(self._job.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=self._relay_output, daemon=True).start()

    def _relay_output(self) -> None:
        """Less the traceback of our own interrupt."""
        assert self._job.stdout is not None
        with self._job.stdout as lines:
            for line in lines:
                if not self._is_ending:
                    print(line.decode(errors="replace"), end="", file=sys.stderr, flush=True)

    def end(self) -> None:
        assert self._keeper.stdin is not None
        self._is_ending = True
        self._keeper.stdin.close()
        self._job.wait()
        self._keeper.wait()


class DemoJobs:
    def __init__(self, example: str) -> None:
        examples.script(example)
        try:
            home.runs_home().mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise LoaderscopeError(
                f"Cannot write a run to {home.runs_home()}: {error.strerror}. Set LOADERSCOPE_DIR to a writable folder."
            ) from error
        self.example: str | None = example
        self._current: _DemoJob | None = None
        self._changing = threading.Lock()

    @property
    def run(self) -> Path | None:
        """None while a job is being started."""
        current = self._current
        return current.path if current is not None and home.is_run(current.path) else None

    def switch(self, example: str) -> None:
        """Returns at once."""
        self.example = example
        threading.Thread(target=self._change, daemon=True).start()

    def close(self) -> None:
        self.example = None
        self._change()

    def _change(self) -> None:
        with self._changing:
            ending = self._current
            self._current = None
            if ending is not None:
                ending.end()
            if (example := self.example) is not None:
                self._current = _DemoJob(example)
