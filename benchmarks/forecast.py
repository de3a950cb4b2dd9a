"""The forecast made a third of the way in, against what then happens under `--memory-limit`."""

import math
import tempfile

import numpy as np
from figures import show

from loaderscope.model import records

from support.jobs import Job

LEAK = """
class Data(Dataset):
    kept = []
    def __len__(self):
        return 10**6
    def __getitem__(self, index):
        self.kept.append(np.ones(40_000))
        return index

for _ in until_stopped(DataLoader(Data(), batch_size=2, num_workers=2)):
    pass
"""
COPY = """
class Data(Dataset):
    def __init__(self):
        self.paths = [f"{number:0110d}" for number in range(1_500_000)]
    def __len__(self):
        return len(self.paths)
    def __getitem__(self, index):
        return len(self.paths[index])

for step, _ in enumerate(until_stopped(DataLoader(Data(), batch_size=512, shuffle=True, num_workers=2))):
    if step == 1500:
        break
"""


def since_first_batch(job):
    node = job.run.nodes[0]
    rows, began = node.read(records.NODE), node.read(records.BATCH)["time"][0]
    rows = rows[rows["time"] > began]
    return rows, rows["time"] - began


def leak():
    with tempfile.TemporaryDirectory() as folder, Job(folder, LEAK, options=["--memory-limit", "1200MiB"]) as job:
        job.wait_for(lambda: (job.run.nodes[0].read(records.NODE)["total"] > 1200 * 2**20).any())
        rows, times = since_first_batch(job)
    full = times[np.argmax(rows["total"] > rows["limit"])]
    third = np.searchsorted(times, full / 3)
    return math.sqrt(rows["soonest"][third] * rows["latest"][third]) / (full - times[third])


def copy():
    with tempfile.TemporaryDirectory() as folder, Job(folder, COPY, options=["--memory-limit", "4GiB"]) as job:
        job.launcher.wait()
        rows, times = since_first_batch(job)
    plateau, start = np.nanmax(rows["total"]), rows["total"][0]
    # A third of the time that it takes to do 98% of the copying.
    third = np.searchsorted(times, times[np.argmax(rows["total"] > start + 0.98 * (plateau - start))] / 3)
    return rows["plateau"][third] / plateau


if __name__ == "__main__":
    show("steady leak: forecast time over true time", [leak() for _ in range(3)], "×")
    show("copy-on-write: forecast plateau over true plateau", [copy() for _ in range(3)], "×")
