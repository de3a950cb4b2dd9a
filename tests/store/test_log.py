"""Helper processes log to the run folder, and `doctor --logs` shows it."""

import subprocess
import sys

import pytest

import loaderscope

from support.jobs import Job, cli

CRASH = """
import pathlib, sys
from loaderscope.model.entries import Program
from loaderscope.store import log

def broken():
    raise KeyError("sesame")

log.start(pathlib.Path(sys.argv[1]), Program.COLLECTOR)
for _ in range(int(sys.argv[2])):
    log.note("x" * 1000)
broken()
"""


def crash(folder, notes=0):
    assert subprocess.run([sys.executable, "-c", CRASH, folder, str(notes)]).returncode == 1


@pytest.mark.job
def test_doctor_shows_a_crash_by_its_place_and_not_its_message(tmp_path):
    with Job(tmp_path, "list(DataLoader(range(4)))") as job:
        assert job.launcher.wait(300) == 0
    crash(job.path)
    said = cli("doctor", "--logs", job.path).stdout
    assert f"started: loaderscope {loaderscope.__version__}" in said and "] ended\n" in said
    assert "in broken" in said and "KeyError" in said and "sesame" not in said


def test_a_log_is_bounded_and_follows_no_link(tmp_path):
    crash(tmp_path, notes=1000)
    (written,) = tmp_path.glob("logs/*")
    assert 250_000 < written.stat().st_size < 270_000
    written.unlink()
    written.symlink_to(tmp_path / "elsewhere")
    crash(tmp_path)
    assert not (tmp_path / "elsewhere").exists()


def test_the_version_flag():
    assert cli("--version").stdout == f"loaderscope {loaderscope.__version__}\n"
