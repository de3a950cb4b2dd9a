"""What a job pays, in paired runs beside the bare job and beside traceml-ai.

python benchmarks/overhead.py [hot|step|page|peer]...
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import show

from support.browser import opened
from support.jobs import LOADERSCOPE, wait_for

JOB = str(Path(__file__).with_name("loop_job.py"))
PEER = Path(__file__).parents[1] / ".venv-traceml"
ROUNDS, MIB = 5, 2**20
# traceml can listen on every interface, so it runs where there is only loopback.
LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 0x41)); os.execv(sys.argv[1], sys.argv[1:])"
)


def measure(tool, *arguments):
    arguments = [str(argument) for argument in arguments]
    command = {
        "bare": [sys.executable, JOB, *arguments],
        "ours": [*LOADERSCOPE, "run", "--", sys.executable, JOB, *arguments],
        "page": [*LOADERSCOPE, "run", "--serve", "--", sys.executable, JOB, *arguments],
        "peer": [
            *("unshare", "-rn", sys.executable, "-c", LOOPBACK_UP),
            *(PEER / "bin/traceml", "run", JOB, "--args", *arguments, "traceml"),
        ],
    }[tool]
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w") as log:
        printed, began = Path(folder, "log").read_text, time.time()
        job = subprocess.Popen(
            command, cwd=folder, env=os.environ | {"LOADERSCOPE_DIR": folder}, stdout=log, stderr=log
        )
        if tool == "page":
            with opened(wait_for(lambda: re.search(r"http://\S+", printed()))[0], strict=False):
                wait_for(lambda: "FIGURES" in printed())
        job.wait()
        ended, figures = time.time(), json.loads(re.search(r"FIGURES (\{.*\})", printed())[1])
    return figures | {"start": figures["first_batch"] - began, "exit": ended - figures["done"]}


def paired(tool, *arguments, rounds=ROUNDS):
    """Pairs of (bare, tool). Which goes first alternates."""
    pairs = []
    for number in range(rounds):
        figures = {name: measure(name, *arguments) for name in ["bare", tool][:: 1 if number % 2 else -1]}
        pairs.append((figures["bare"], figures[tool]))
    return pairs


def added(pairs, figure, scale=1.0):
    return [(with_tool[figure] - bare[figure]) * scale for bare, with_tool in pairs]


def hot(tool="ours", batches=100_000, rounds=ROUNDS):
    pairs = paired(tool, 0, batches, 0, rounds=rounds)
    show("bare loop, CPU per batch", [bare["cpu"] * 1e6 for bare, _ in pairs], "µs", 1)
    show(f"{tool}: CPU added per batch, hot loop", added(pairs, "cpu", 1e6), "µs", 1)
    show(f"{tool}: added before the first batch", added(pairs, "start"), "s")
    show(f"{tool}: added at exit", added(pairs, "exit"), "s")


def step():
    pairs = paired("ours", 2, 600, 0.01)
    show("trainer's CPU added per batch, 10 ms step", added(pairs, "cpu", 1e6), "µs", 0)
    show("throughput against bare, 10 ms step", [ours["rate"] / bare["rate"] for bare, ours in pairs], "×", 3)
    show("private memory added to a worker", added(pairs, "worker_private", 1 / MIB), "MiB")
    show("added before the first batch, with workers", added(pairs, "start"), "s")


def page():
    pairs = paired("page", 2, 2000, 0.01, rounds=3)
    show(
        "throughput against bare, 10 ms step, page open", [ours["rate"] / bare["rate"] for bare, ours in pairs], "×", 3
    )
    show("bare against its own first run", [bare["rate"] / pairs[0][0]["rate"] for bare, _ in pairs], "×", 3)


def peer():
    if not (PEER / "bin/traceml").exists():
        subprocess.run([sys.executable, "-m", "venv", PEER], check=True)
        for package in ("torch==2.13.0", "traceml-ai==0.5.0"):
            subprocess.run([PEER / "bin/pip", "install", "--quiet", package], check=True)
    hot("peer", 20_000, rounds=3)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["hot", "step", "page", "peer"]:
        globals()[name]()
