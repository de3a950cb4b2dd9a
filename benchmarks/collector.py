"""The collector's CPU and memory beside real workers, once it has spent what it saves up for a job's start.

python benchmarks/collector.py [WORKERS [SECONDS]]
"""

import sys
import tempfile
import time

import psutil
from figures import show

import loaderscope

from support.jobs import Job

SCRIPT = """
for _ in until_stopped(DataLoader(range(10**9), batch_size=4, num_workers=int(sys.argv[1])), pause=0.009):
    pass
"""
WINDOW = 10


def main(workers=64, seconds=180):
    with tempfile.TemporaryDirectory() as folder, Job(folder, SCRIPT, arguments=[workers]) as job:
        job.workers(workers)
        collector, shares, sizes, lags = job.collector(), [], [], []
        ours = [
            collector,
            collector.parent(),
            psutil.Process(job.launcher.pid),
            *(each for each in job.tree() if each.name() == "cat"),
        ]
        run = loaderscope.open_run(job.path)
        for _ in range(seconds // WINDOW):
            before = sum(collector.cpu_times()[:2])
            time.sleep(WINDOW)
            shares.append((sum(collector.cpu_times()[:2]) - before) / WINDOW * 100)
            sizes.append(sum(process.memory_full_info().pss for process in ours) / 2**20)
            newest = run.batches["time"].max().timestamp()
            lags.append(time.time() - newest)
        job.finish()
    settled = len(shares) * 2 // 3
    show(f"collector with {workers} workers, first two thirds", shares[:settled], "% of a core", 1)
    show(f"collector with {workers} workers, last third", shares[settled:], "% of a core", 1)
    show("launcher, keeper and collector, first third", sizes[: len(sizes) // 3], "MiB PSS", 1)
    show("launcher, keeper and collector, last third", sizes[settled:], "MiB PSS", 1)
    show("age of the newest batch on disk, which a kill would lose", lags, "s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
