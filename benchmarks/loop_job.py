"""The job that overhead.py times: loop_job.py WORKERS BATCHES STEP_SECONDS [traceml]. It prints JSON."""

import contextlib
import json
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader


def private_bytes(pid):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("Private_Dirty"))


def main(workers, batches, step_seconds, peer):
    torch.set_num_threads(1)
    step = contextlib.nullcontext
    if peer:
        import traceml_ai

        traceml_ai.init(mode="auto")
        model = torch.nn.Identity()

        def step():
            return traceml_ai.trace_step(model)

    iterator = iter(DataLoader(range(10**9), batch_size=4, num_workers=workers, collate_fn=sum))
    next(iterator)
    first_batch, cpu, wall = time.time(), time.process_time(), time.perf_counter()
    for _ in range(batches):
        next(iterator)
        with step():
            if step_seconds:
                time.sleep(step_seconds)
    figures = {
        "first_batch": first_batch,
        "cpu": (time.process_time() - cpu) / batches,
        "rate": batches / (time.perf_counter() - wall),
        "worker_private": max((private_bytes(each.pid) for each in torch.multiprocessing.active_children()), default=0),
    }
    del iterator
    print("FIGURES", json.dumps(figures | {"done": time.time()}), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), sys.argv[4:])
