"""The page's server as a process of its own, which ends with the one that started it. This imports no Panel."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import loaderscope
from loaderscope.launcher.recording import own_environment
from loaderscope.linux import priority
from loaderscope.model.errors import LoaderscopeError

_PROGRAM = "import sys; sys.path[:] = sys.path[1:] + sys.argv[1:2]; from loaderscope.ui.background import main; main()"
_START_PATIENCE, _END_PATIENCE = 120.0, 0.5
_NICENESS = 5


@contextlib.contextmanager
def serving(run_path: str | os.PathLike[str], port: int = 0) -> Iterator[str]:
    """Yields `http://127.0.0.1:PORT/?token=…`, to which `&embed=1` and `&theme=dark` may be added.

    The page uses relative URLs and no cookie, so it also works through a tunnel or under a proxy's prefix.
    """
    settings = {"run": os.path.abspath(run_path), "port": port, "parent": os.getpid()}
    server = subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, str(Path(loaderscope.__file__).parent.parent), json.dumps(settings)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=own_environment(),
        cwd="/",
        start_new_session=True,
    )
    assert server.stdout is not None
    try:
        has_answered = select.select([server.stdout], [], [], _START_PATIENCE)[0]
        answer = server.stdout.readline().decode().strip() if has_answered else ""
        if not answer.startswith("http://"):
            raise LoaderscopeError(answer or "The page's server did not start. `loaderscope serve` shows why.")
        yield answer
    finally:
        server.stdout.close()
        if os.getpid() == settings["parent"]:  # not in a fork of it, such as a worker
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(_END_PATIENCE)
            server.kill()
            server.wait()


def main() -> None:
    settings = json.loads(sys.argv[2])
    threading.Thread(target=_end_with, args=(settings["parent"],), daemon=True).start()
    priority.lower(_NICENESS)
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def say(line: str) -> None:
        with answer:
            print(line, file=answer)

    from loaderscope.store import home
    from loaderscope.ui.server import serve

    try:
        serve(home.find_run(settings["run"]), say, port=settings["port"])
    except LoaderscopeError as error:
        say(str(error))


def _end_with(parent: int) -> None:
    """Not by a pipe that closes: the parent's forked workers would hold it open."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(3)
    os._exit(0)
