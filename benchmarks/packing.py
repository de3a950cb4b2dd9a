"""PackedList beside a plain list, a pickle-per-item NumPy list and pyarrow, on 2M paths and 300k nested dicts.

    python benchmarks/packing.py [--scale 0.1] [--rounds 3]

Each build runs in a fresh fork that holds the plain list. Reads are random, and alternate between the contenders.
"""

import argparse
import gc
import json
import os
import pickle
import random
import statistics
import time
import traceback

import numpy as np
import pyarrow as pa

from loaderscope import PackedList

MIB = 2**20
READS = 50_000


class PicklePerItem:
    """The well-known remedy: each item pickled, and all of them joined in one NumPy buffer."""

    def __init__(self, items):
        parts = [np.frombuffer(pickle.dumps(item, protocol=-1), np.uint8) for item in items]
        self.ends = np.cumsum([len(part) for part in parts], dtype=np.int64)
        self.data = np.concatenate(parts)

    def __getitem__(self, index):
        start = 0 if index == 0 else self.ends[index - 1].item()
        return pickle.loads(memoryview(self.data[start : self.ends[index].item()]))


class Arrow:
    def __init__(self, items):
        self.array = pa.array(items)

    def __getitem__(self, index):
        return self.array[index].as_py()


CONTENDERS = {"list": lambda items: items, "pickle per item": PicklePerItem, "pyarrow": Arrow, "PackedList": PackedList}


def paths(count):
    return [f"datasets/photos/train/category_{i % 1000:04d}/upload_{i:012d}.jpg" for i in range(count)]


def records(count):
    rng = random.Random(0)
    return [
        {
            "file_name": f"train/{i:012d}.jpg",
            "objects": [{"bbox": [rng.random() for _ in range(4)], "category": k} for k in range(3)],
        }
        for i in range(count)
    ]


def kernel_figure(file, name):
    with open(f"/proc/self/{file}") as lines:
        return next(int(line.split()[1]) * 1024 / MIB for line in lines if line.startswith(name))


def in_fork(function, *arguments):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writing, json.dumps(function(*arguments)).encode())
        except Exception:  # noqa: BLE001 - a fork must not return into its parent's code
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return json.loads(answer)


def worker_growth(container, count):
    """Private memory gained by reading a tenth of the items, spread evenly, and all that is inside them."""
    touch(container[0])
    before = kernel_figure("smaps_rollup", "Private_Dirty")
    for index in range(0, count, 10):
        touch(container[index])
    return kernel_figure("smaps_rollup", "Private_Dirty") - before


def touch(item):
    return sum(sum(part["bbox"]) for part in item["objects"]) if isinstance(item, dict) else len(item)


def build(make, items):
    """Seconds, peak and worker growth. The peak counts shared memory, but not the plain list's copied pages."""
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")
    before = kernel_figure("status", "VmRSS")
    started = time.perf_counter()
    container = make(items)
    seconds = time.perf_counter() - started
    peak = kernel_figure("status", "VmHWM") - before
    return seconds, peak, in_fork(worker_growth, container, len(items))


def read_times(items, rounds):
    containers = {name: make(items) for name, make in CONTENDERS.items()}
    times = {name: [] for name in containers}
    for _ in range(3 * rounds):
        indices = [random.randrange(len(items)) for _ in range(READS // 3)]
        for name, container in containers.items():
            started = time.process_time()
            for index in indices:
                container[index]
            times[name].append((time.process_time() - started) / len(indices) * 1e6)
    assert all(container[indices[0]] == items[indices[0]] for container in containers.values())
    return times


def spread(values, digits=2):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"


def report(title, make_items, count, least_speedup, rounds):
    items = make_items(count)
    gc.freeze()  # or a collection in a fork would copy the plain list, whichever contender is measured
    builds = {name: [] for name in CONTENDERS}
    for _ in range(rounds):
        for name, make in CONTENDERS.items():
            builds[name].append(in_fork(build, make, items))
    reads = in_fork(read_times, items, rounds)
    print(f"\n{count:,} {title}: median (range)")
    print(f"{'':16}{'read µs':>22}{'build s':>20}{'build peak MiB':>18}{'worker growth MiB':>24}")
    peak = {}
    growth = {}
    for name, runs in builds.items():
        seconds, peaks, growths = zip(*runs, strict=True)
        peak[name] = statistics.median(peaks)
        growth[name] = statistics.median(growths)
        print(f"{name:16}{spread(reads[name]):>22}{spread(seconds):>20}{spread(peaks, 0):>18}{spread(growths):>24}")
    speedups = [slow / fast for slow, fast in zip(reads["pickle per item"], reads["PackedList"], strict=True)]
    print(f"reads against pickle per item: {spread(speedups)}× faster; target {least_speedup}×")
    print(f"build peak against pickle per item: {peak['PackedList'] / peak['pickle per item']:.0%}; target 50%")
    print(f"worker growth against the list: {growth['PackedList'] / growth['list']:.2%}; target 1%", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for title, make_items, count, speedup in (("paths", paths, 2_000_000, 3), ("nested dicts", records, 300_000, 1.5)):
        in_fork(report, title, make_items, int(count * options.scale), speedup, options.rounds)


if __name__ == "__main__":
    main()
