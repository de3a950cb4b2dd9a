"""`make test` gets the system packages that are missing, or names them in one line."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EVERYTHING = "chromium fontconfig fonts-dejavu-core bubblewrap gcc libc6-dev"
APT = """
echo "$@" >> "$PATH/calls"
if [ "$1" = install ]; then
    for name in chromium fc-list bwrap gcc; do ln -s found "$PATH/$name"; done
fi
"""


def make(target, folder, **programs):
    """Run a target with a PATH that holds little more than `programs`."""
    for name in ("env", "ln", "true"):
        if not (folder / name).exists():
            (folder / name).symlink_to(shutil.which(name))
    for name, body in ({"found": "echo found"} | programs).items():
        program = folder / name.replace("_", "-")
        program.write_text(f"#!/bin/sh\nPATH={folder}\n{body}\n")
        program.chmod(0o755)
    command = [shutil.which("make"), target, f"VENV={folder}/venv"]
    return subprocess.run(command, cwd=ROOT, env={"PATH": str(folder)}, capture_output=True, text=True)


@pytest.mark.parametrize(
    "programs",
    [
        {"id": "echo 0"},
        {"id": "echo 1000", "apt_get": APT},
        {"id": "echo 1000", "apt_get": APT, "sudo": "exit 1"},
        {"id": "echo 0", "apt_get": "exit 100"},
    ],
    ids=["no apt", "no sudo", "sudo wants a password", "apt fails"],
)
def test_what_cannot_be_installed_is_named_before_anything_is_built(tmp_path, programs):
    done = make("test", tmp_path, **programs)
    assert done.returncode != 0
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("make: ")]
    assert f"`sudo apt-get install {EVERYTHING}`" in line
    assert "-m venv" not in done.stdout
    assert not (tmp_path / "calls").exists()


@pytest.mark.parametrize(
    "programs", [{"id": "echo 0"}, {"id": "echo 1000", "sudo": 'shift; "$@"'}], ids=["root", "sudo"]
)
def test_only_what_is_missing_is_installed_and_only_once(tmp_path, programs):
    for _ in range(2):
        assert make("system", tmp_path, apt_get=APT, google_chrome="", **programs).returncode == 0
    _, install = (tmp_path / "calls").read_text().splitlines()
    assert install.endswith("--no-remove" + EVERYTHING.removeprefix("chromium"))
