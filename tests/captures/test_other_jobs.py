"""Captures and stacks of jobs that are not one script on one node."""

import os
import subprocess
import sys
import textwrap

import pytest

from loaderscope.api import inspection
from loaderscope.captures.stacks import stacks

from support.jobs import PATIENCE
from support.puppets import Puppets

pytestmark = pytest.mark.job


def test_each_rank_is_reached_on_its_own_node(tmp_path):
    def start(rank):
        place = {"RANK": str(rank), "WORLD_SIZE": "2", "SLURM_JOB_ID": "1", "SLURM_NTASKS": "2"}
        return Puppets(tmp_path / f"rank{rank}", env=place, out=tmp_path / "run")

    with start(0) as first, start(1) as second:
        targets = [job.process(1, rank=rank) for rank, job in enumerate((first, second))]
        assert targets[0][0].name != targets[1][0].name
        flame = inspection.flame(first.run, 1, 0.1, rank=1)
        assert (flame.rank, flame.pid) == (1, targets[1][1].pid) and flame.html.startswith(str(targets[1][0].path))
        everyone = [(rank, worker) for rank in (0, 1) for worker in (None, 0, 1)]
        first.wait_for(
            lambda: [(each.rank, each.worker) for each in stacks(first.run).processes if each.frames] == everyone
        )
        assert (first.finish(), second.finish()) == (0, 0)


def test_a_dataset_from_a_notebook_cell_keeps_its_source_line(tmp_path):
    cells = [
        """
        import time, numpy as np, loaderscope
        from torch.utils.data import DataLoader
        from loaderscope.api.inspection import flame
        from loaderscope.store.reader import RunFolder

        class Cached:
            kept = []

            def __len__(self):
                return 10**6

            def __getitem__(self, index):
                self.kept.append(np.ones(2**18, np.uint8))
                return index
        """,
        """
        import threading
        run = loaderscope.watch(out="run")
        done = threading.Event()
        batches = iter(DataLoader(Cached(), num_workers=1))
        next(batches)
        threading.Thread(target=lambda: any(done.wait(0.05) for _ in batches)).start()
        try:
            while not RunFolder(run.path).nodes[0].loaders:
                time.sleep(0.1)
            while not (top := flame(RunFolder(run.path), 0, 0.5).top) or top[0].bytes < 2**21:
                pass
        finally:
            done.set()
        print(top[0].source, top[0].user, top[0].file[:3])
        """,
    ]
    shell = "import sys, IPython\nfor cell in sys.argv[1:]: IPython.InteractiveShell.instance().run_cell(cell)"
    command = [sys.executable, "-c", shell, *map(textwrap.dedent, cells)]
    environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert result.stdout == "self.kept.append(np.ones(2**18, np.uint8)) True In[\n", result.stderr
