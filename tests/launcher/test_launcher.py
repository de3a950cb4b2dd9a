"""`loaderscope run` stands in for the job: its streams, its signals and its exit."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from loaderscope.store.reader import RunFolder

from support.jobs import LOADERSCOPE, Job, cli, wait_for

COUNT_SIGNALS = """
import os, signal, sys, time
seen = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, lambda number, _: (seen.append(number), os.write(1, b"got\\n")))
print("ready", sys.stdin.isatty(), flush=True)
while signal.SIGUSR2 not in seen:
    time.sleep(0.01)
print([int(number) for number in seen])
"""


def test_streams_and_exit_code_are_the_jobs(tmp_path):
    program = "import sys; print(input()[::-1]); sys.exit(7)"
    result = cli("run", "--out", tmp_path / "run", "--", sys.executable, "-c", program, input="abc\n")
    assert (result.returncode, result.stdout) == (7, "cba\n")
    assert "No DataLoader started" in result.stderr
    assert len(result.stderr.splitlines()) <= 4
    report = json.loads(cli("report", tmp_path / "run", "--json").stdout)
    assert (report["format"], report["status"], report["loaders"]) == (1, "failed", [])
    assert (tmp_path / "run").stat().st_mode & 0o777 == 0o700


def test_a_script_alone_is_run_with_python_and_keeps_its_options(tmp_path):
    (tmp_path / "train.py").write_text("import sys; print(sys.argv[1:])")
    result = cli("run", "train.py", "--out", "x", "--token", "hunter2", cwd=tmp_path)
    assert result.stdout == "['--out', 'x', '--token', 'hunter2']\n"
    shown = cli("list").stdout + cli("report").stdout
    assert "--token '***'" in shown
    assert not any(b"hunter2" in file.read_bytes() for file in RunFolder().path.rglob("*") if file.is_file())


def test_a_job_killed_by_a_signal_kills_the_launcher_alike(tmp_path):
    result = cli("run", "--out", tmp_path / "run", "--", "sh", "-c", "kill -TERM $$")
    assert result.returncode == -signal.SIGTERM
    assert RunFolder(tmp_path / "run").status == "killed"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_reaches_the_job_once(tmp_path, send):
    sent = [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGUSR2]
    with Job(tmp_path, command=[sys.executable, "-c", COUNT_SIGNALS]) as job:
        job.wait_for(lambda: "ready" in job.stdout)
        job.collector()
        for count, number in enumerate(sent, 1):
            job.wait_for(lambda: witness_is_ready(job))
            send(job.launcher.pid, number)
            wait_for(lambda count=count: job.stdout.count("got") >= count)
        assert job.launcher.wait(60) == 0
    assert job.stdout.splitlines()[-1] == str([int(number) for number in sent])


def witness_is_ready(job):
    return subprocess.run(["pgrep", "-r", "S", "-P", str(job.launcher.pid), "-x", "cat"], capture_output=True).stdout


def test_the_job_has_the_terminal_and_one_ctrl_c(tmp_path):
    controller, terminal = pty.openpty()
    take_terminal = (
        "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = [*LOADERSCOPE, "run", "--out", tmp_path / "run", "--", sys.executable, "-c", COUNT_SIGNALS]
    launcher = subprocess.Popen(
        [sys.executable, "-c", take_terminal, *command], stdin=terminal, stdout=terminal, start_new_session=True
    )
    with open(controller, "r+b", buffering=0) as screen:
        assert screen.readline().strip() == b"ready True"
        wait_for(lambda: list(tmp_path.glob("run/nodes/*/events.jsonl")))
        screen.write(b"\x03")
        assert b"got" in screen.readline()
        launcher.send_signal(signal.SIGUSR2)
        assert b"got" in screen.readline()
        assert screen.readline().strip() == b"[2, 12]"
        assert launcher.wait(60) == 0
    os.close(terminal)


def test_the_launcher_and_collector_import_nothing_heavy():
    program = (
        "import sys, loaderscope.launcher.supervising, loaderscope.launcher.summary, loaderscope.collector.loop;"
        "print(sorted({'numpy', 'pandas', 'torch', 'typer', 'rich', 'panel', 'memray', 'bokeh', 'markupsafe'}"
        " & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    cli("run", "--out", folder / "done", "--", "true")
    for name, text in {
        "newer/run.json": '{"format": 99}',
        "torn/run.json": '{"form',
        "other/notes.txt": "mine",
    }.items():
        (folder / name).parent.mkdir()
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("run", 2, "no command to run"),
        ("run -- no-such-program", 1, "was not found"),
        ("run missing.py", 1, "no script missing.py"),
        ("run --memory-limit lots -- true", 2, "16GiB"),
        ("run --fail-on leek -- true", 2, "worker-leak"),
        ("run --fix tidy -- true", 2, "pack-lists"),
        ("run --colour -- true", 2, "--colour"),
        ("try pack-lists", 2, "--fix pack-lists"),
        ("try done workers=2", 2, "--fix workers=2"),
        ("report other", 1, "is not a run"),
        ("report nowhere", 1, "loaderscope list"),
        ("report newer", 1, "Upgrade loaderscope"),
        ("report torn --json", 1, "is damaged"),
        ("compare done other", 1, "is not a run"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(folders, arguments, code, words):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folders.rglob("*")}

    before = contents()
    result = cli(*arguments.split(), cwd=folders)
    assert (result.returncode, result.stdout) == (code, "")
    assert words in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert contents() == before
