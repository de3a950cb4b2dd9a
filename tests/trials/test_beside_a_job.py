"""A trial leaves a live job its GPUs and its page cache."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from loaderscope.trials import gpus
from loaderscope.trials.judging import recommending

from support import nvml
from support.jobs import Job
from support.trials import refused

GRANT = "import json; from loaderscope.trials import gpus; print(json.dumps(gpus.grant(None)[:2]))"


def test_drop_cache_is_never_chosen_for_the_user():
    findings = [SimpleNamespace(fixes=("drop-cache",)), SimpleNamespace(fixes=("trim-heap",))]
    assert recommending.variants_for(findings) == [["trim-heap"]]


@pytest.mark.parametrize(
    ("asked", "busy", "visible"),
    [(None, False, None), (None, True, "GPU-0000-beef,GPU-2222-beef"), ("1", True, ""), ("2,1", True, "GPU-2222-beef")],
)
def test_a_gpu_in_use_is_withheld(tmp_path, asked, busy, visible):
    environment = {name: value for name, value in os.environ.items() if name != gpus.VISIBLE}
    environment |= nvml.standin_environment(tmp_path) | {"LOADERSCOPE_DIR": str(tmp_path)}
    environment |= {gpus.VISIBLE: asked} if asked else {}
    (tmp_path / "pids").write_text("4321" * busy)
    done = subprocess.run([sys.executable, "-c", GRANT], env=environment, capture_output=True, check=True)
    assert json.loads(done.stdout) == [visible, ["/dev/nvidia1"] * busy]


@pytest.mark.job
def test_a_replay_has_the_callers_gpus_less_the_jobs(tmp_path):
    source = """
    if "LOADERSCOPE_REPLAY" in os.environ:
        sys.exit(len(os.environ["CUDA_VISIBLE_DEVICES"]) + 10)
    for batch in until_stopped(DataLoader(range(1000))):
        pass
    """
    environment = {"LOADERSCOPE_DIR": str(tmp_path / "runs")}
    caller = {"cwd": tmp_path, "env": os.environ | environment | {gpus.VISIBLE: "0,1,2"}}
    with Job(tmp_path, source, env=environment | {gpus.VISIBLE: "1"}) as job:
        job.wait_for(lambda: job.run.nodes[0].loaders, "its loader")
        assert f"exit code {len('0,2') + 10} " in refused("--fix", "trim-heap", "train.py", **caller)
        assert job.finish() == 0
    said = refused(job.path, "--fix", "trim-heap", "--yes", **caller)
    assert f"exit code {len('0,1,2') + 10} " in said and gpus.VISIBLE + "=" not in said
