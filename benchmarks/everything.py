"""Every benchmark, one after the other. Run it on a quiet machine."""

import subprocess
import sys
from pathlib import Path

for line in (
    "overhead",
    "collector",
    "forecast",
    "report",
    "page week long nodes viewers soak",
    "flame",
    "trial",
    "packing",
):
    name, *parts = line.split()
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *parts], check=True)
