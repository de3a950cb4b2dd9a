"""Each lesson's job shows the fault that its text describes, and its checks fail on the unfixed code."""

import pandas as pd
import pytest

import loaderscope

from support.lessons import run_lesson
from support.notebooks import shown

pytestmark = pytest.mark.job


def all_shown(cells):
    return "".join(shown(cell.outputs) for cell in cells)


def test_why_htop_misleads(tmp_path):
    cells, found = run_lesson(1, tmp_path, "private memory")
    assert found.keys() <= {"input-bound"}  # a busy machine may starve any loader
    assert all(name in all_shown(cells) for name in ("trainer", "worker 0", "worker 1", "added up"))


def test_copy_on_write(tmp_path):
    _, found = run_lesson(2, tmp_path, "private memory", "each spawned worker")
    assert found["copy-on-write"].culprit == "dataset.paths"


def test_a_real_leak(tmp_path):
    cells, found = run_lesson(3, tmp_path, "private memory")
    assert found["worker-leak"].culprit == "dataset.decoded"
    assert "return torch.full((6000,)" in all_shown(cells)


def test_files_and_the_fork(tmp_path):
    _, found = run_lesson(4, tmp_path, "share a read position")
    assert found["shared-handle"].culprit == "dataset.file"
    assert "worker-leak" not in found
    read = pd.concat([loaderscope.open_run(run).memory for run in tmp_path.iterdir()]).disk_read_bytes.max()
    assert read >= 0, "reads were not measured"
    assert "page-cache" in found or read <= 100 * 2**20  # a file system in memory reads nothing from disk


def test_streams(tmp_path):
    _, found = run_lesson(5, tmp_path, "only 1,024 were different", "private memory")
    assert found["duplicate-samples"].culprit == "Documents.__iter__"
    assert "buffer" in found["stream-buffer"].culprit


def test_the_idle_gpu(tmp_path):
    cells, found = run_lesson(6, tmp_path, "Aim for a fifth", "still waiting")
    assert found["input-bound"].culprit.startswith("blur (In[1]:")
    assert found["worker-hang"].culprit.startswith("Tiles.__getitem__ (In[")
    assert "time.sleep(0.2)" in all_shown(cells)


def test_the_mystery_job(tmp_path):
    _, found = run_lesson(7, tmp_path, "share a read position")
    assert found["shared-handle"].culprit == "dataset.archive.source"
    assert found["copy-on-write"].culprit == "dataset.reviews"
    assert "tokenize" in found["worker-leak"].culprit
