import ctypes
import gc
import mmap
import os
import threading

import numpy as np
import pytest
import threadpoolctl
from fixes.samples import Holder, SelfPickling, anonymous_bytes, eventually, loader_over, read, threads
from torch.utils.data import Subset

import loaderscope

MIB = 2**20


def test_only_the_workers_of_the_fixed_dataset_are_limited(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    fixed, other = loaderscope.fix(Holder(threads, 1), "limit-threads"), Holder(threads, 1)
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threads(None, 0)[:2]
        assert read(loader_over(Subset(fixed, [0]), workers=1))[0][:2] == ({1}, "1")
        assert read(loader_over(other, workers=1))[0][1] is None
        assert threads(None, 0)[:2] == before


def initialised(dataset, index):
    return os.environ.get("INITIALISED"), threads(dataset, index)[1]


def test_a_dataset_that_pickles_itself_keeps_its_worker_init_fn():
    loader = loader_over(SelfPickling(initialised, 1), worker_init_fn=lambda n: os.environ.update(INITIALISED=str(n)))
    assert read(loaderscope.fix(loader, "limit-threads")) == [("0", "1")]


def freed_memory_is_returned(_dataset=None, _index=None):
    """Free 64 MiB of heap between blocks that stay in use, which glibc would keep."""
    blocks = [bytearray(64 * 1024) for _ in range(1088)]
    peak, kept = anonymous_bytes(), blocks[::17] + blocks[-1:]
    del blocks
    return eventually(lambda: anonymous_bytes() < peak - 40 * MIB) and bool(kept)


def test_trim_heap_returns_freed_memory_in_workers_and_the_trainer():
    dataset = loaderscope.fix(Holder(freed_memory_is_returned, 1), "trim-heap")
    assert read(loader_over(dataset, workers=1)) == [True]
    assert freed_memory_is_returned()


def test_the_trainers_thread_ends_with_the_dataset():
    before = set(threading.enumerate())
    dataset = loaderscope.fix(loaderscope.fix(Holder(), "trim-heap"), "trim-heap")
    [thread] = set(threading.enumerate()) - before
    del dataset
    gc.collect()
    assert eventually(lambda: not thread.is_alive())


def cached_share(path):
    descriptor = os.open(path, os.O_RDONLY)
    with mmap.mmap(descriptor, 0, prot=mmap.PROT_READ) as mapped:
        os.close(descriptor)
        pages = np.zeros(len(mapped) // mmap.PAGESIZE, np.uint8)
        address = ctypes.c_void_p(np.frombuffer(mapped, np.uint8).ctypes.data)
        assert ctypes.CDLL(None).mincore(address, ctypes.c_size_t(len(mapped)), pages.ctypes) == 0
    return (pages & 1).mean()


@pytest.fixture
def on_disk(tmp_path):
    path = tmp_path / "data"
    with path.open("wb") as file:
        file.write(os.urandom(8 * MIB))
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_share(path) > 0.5:
        pytest.skip("the temporary folder is in memory")
    return path


@pytest.mark.parametrize("way", ["held", "per sample", "memmap"])
def test_drop_cache_empties_the_cache_of_what_workers_read(on_disk, way):
    def reader(dataset, _index):
        if way == "per sample":
            size = len(on_disk.read_bytes())
        else:
            size = len(dataset.source.read() if way == "held" else dataset.source.tobytes())
        return size, eventually(lambda: cached_share(on_disk) < 0.5)

    dataset = Holder(reader, 1)
    if way != "per sample":
        dataset.source = on_disk.open("rb") if way == "held" else np.memmap(on_disk, mode="r")
    assert read(loaderscope.fix(loader_over(dataset, workers=1), "drop-cache")) == [(8 * MIB, True)]
    if way == "held":
        dataset.source.close()
