"""The small process that starts a collector, and starts another when it dies.

It alone holds the job's standard error, and never touches the run folder, so a stalled disk or collector keeps nobody
waiting for that to close. It runs without `site`, and imports nothing else of ours, to stay small.
"""

import os
import select
import time

signal = __import__("_signal")  # `signal` adds only enums, and a megabyte

MOST_REPLACEMENTS = 5
# A scheduler sends these to every process of a job. The collector, which inherits this, stays to record what they did.
_OUTLIVED = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
_PAUSE = 0.25


def main(mode: str, starter: str, pipe: str, *collector: str) -> None:
    for number in _OUTLIVED:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    while (nowhere := os.open(os.devnull, os.O_RDWR)) <= 2:  # the job may have closed its standard error
        pass
    os.open(pipe, os.O_RDWR | os.O_NONBLOCK)  # what the hooks send waits in it while there is no collector
    if mode == "watch" and (child := os.fork()):  # so that the job gains no child
        os.write(1, str(child).encode())
        os._exit(0)
    os.dup2(nowhere, 1)
    command = [*collector, str(os.getpid())]
    code = _keep(command, int(starter), nowhere)
    for _ in range(MOST_REPLACEMENTS):
        if code == 0:
            return
        time.sleep(_PAUSE)
        code = _keep([*command, str(code)], int(starter), nowhere)
    if code:
        import shutil

        shutil.rmtree(os.path.dirname(pipe), ignore_errors=True)
        _say(b"loaderscope: the collector keeps dying, so the recording ends here. The job runs on.\n")


def _keep(command: list[str], starter: int, nowhere: int) -> int:
    """Run one collector to its end, and pass on what it prints. Returns its exit code."""
    heard, said = os.pipe()
    try:
        collector = os.posix_spawn(command[0], command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, said, 2)])
    except OSError as error:  # no memory or no process to be had, for now
        os.close(heard)
        return error.errno or 1
    finally:
        os.close(said)
    while True:
        if select.select([heard], [], [], _PAUSE)[0]:
            if not (text := os.read(heard, select.PIPE_BUF)):
                break
            _say(text)
        if _has_ended(starter):
            os.dup2(nowhere, 2)
    os.close(heard)
    return os.waitstatus_to_exitcode(os.waitpid(collector, 0)[1])


def _say(text: bytes) -> None:
    try:
        if select.select([], [2], [], 0)[1]:
            os.write(2, text)
    except OSError:
        return


def _has_ended(pid: int) -> bool:
    """Also before it is reaped, since its parent may first read its output to the end."""
    try:
        os.kill(pid, 0)
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[:1] == [b"Z"]
    except OSError as error:
        return isinstance(error, ProcessLookupError)
