"""The package as a user gets it: a built wheel, far from the checkout."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.browser import Server, opened, wait_until_plots_move

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.job
@pytest.mark.browser
def test_the_demo_runs_from_a_wheel(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT, check=True
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    python = tmp_path / "env/bin/python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", "--quiet"]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True)
    # The dependencies are borrowed. A folder named in a .pth file has its own .pth files ignored, the checkout's too.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    home = subprocess.check_output([python, "-c", "import loaderscope; print(loaderscope.__file__)"], text=True)
    assert home.startswith(str(packages))

    command = [tmp_path / "env/bin/loaderscope", "demo", "--no-browser", "--port", "0"]
    with (
        Server(command, env={"LOADERSCOPE_DIR": os.fspath(tmp_path / "runs")}, cwd=tmp_path) as demo,
        opened(demo.link) as page,
    ):
        wait_until_plots_move(page)
        page.get_by_text("Each worker is copying").first.wait_for(timeout=150_000)
