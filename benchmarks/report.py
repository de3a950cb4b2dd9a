"""`loaderscope report` on generated runs of 64 workers and 100 batches a second."""

import subprocess
import tempfile
import time
from pathlib import Path

from figures import DAY, MIB, show

from support.generated import generate
from support.jobs import LOADERSCOPE

RUNS = {
    "7 days": {"seconds": 7 * DAY},
    "7 days, new workers every 10 minutes": {"seconds": 7 * DAY, "restart": 600},
    "70 days": {"seconds": 70 * DAY},
    "64 nodes, 1 day": {"seconds": DAY, "nodes": 64, "disk_cap": 32 * MIB},
}


def report(path):
    began = time.perf_counter()
    subprocess.run([*LOADERSCOPE, "report", path], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    for name, shape in RUNS.items():
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            generate(Path(folder, "run"), workers=64, **shape)
            size = sum(file.stat().st_size for file in Path(folder).rglob("*")) / MIB
            show(f"report, {name} ({size:,.0f} MiB on disk)", [report(Path(folder, "run")) for _ in range(5)], "s")
