"""`loaderscope report` on generated runs of 64 workers and 100 batches a second."""

import subprocess
import tempfile
import time
from pathlib import Path

from figures import DAY, show

from support.generated import generate
from support.jobs import LOADERSCOPE

RUNS = {"7 days": (7 * DAY, 1, None), "70 days": (70 * DAY, 1, None), "64 nodes, 1 day": (DAY, 64, 2**25)}


def report(path):
    began = time.perf_counter()
    subprocess.run([*LOADERSCOPE, "report", path], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    for name, (seconds, nodes, cap) in RUNS.items():
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            generate(Path(folder, "run"), seconds, 64, nodes, disk_cap=cap)
            size = sum(file.stat().st_size for file in Path(folder).rglob("*")) / 2**20
            show(f"report, {name} ({size:,.0f} MiB on disk)", [report(Path(folder, "run")) for _ in range(5)], "s")
