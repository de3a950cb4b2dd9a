"""One dataset with every fix that has to travel, since each spawned worker costs an import of torch."""

import multiprocessing.forkserver

import numpy as np
import pytest
from fixes.samples import Holder, everything_shared, loader_over, paths, read

import loaderscope
from loaderscope.fixes import api
from loaderscope.fixes.registry import FixSpec


def numbers():
    return np.arange(300_000, dtype=np.float32).reshape(-1, 3)


@pytest.fixture
def _no_forkserver_left():
    yield
    multiprocessing.forkserver._forkserver._stop()


@pytest.mark.usefixtures("_no_forkserver_left")
@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_fixes_on_a_bare_dataset_reach_its_workers(start, tmp_path):
    np.save(tmp_path / "rows.npy", numbers())
    dataset = Holder(
        everything_shared,
        16,
        items=paths(),
        by_name={name: index for index, name in enumerate(paths())},
        objects=np.array(paths(), object),
        own_list=loaderscope.PackedList(np.arange(16)),
        own_dict=loaderscope.PackedDict({("key", index): {index} for index in range(16)}),
        grid=np.asfortranarray(numbers()),
        on_disk=np.load(tmp_path / "rows.npy", mmap_mode="r")[5::2, ::-1],
    )
    assert loaderscope.fix(dataset, "pack-lists", "share-arrays", "limit-threads", "trim-heap") is dataset
    dataset.grid[3] = 42
    grid = numbers()
    grid[3] = 42

    samples = read(loader_over(dataset, start, workers=1))

    names, on_disk = paths(), numbers()[5::2, ::-1]
    assert [values for values, _, _ in samples] == [
        (names[i], i, names[i], i, {i}, grid[i].tolist(), on_disk[i].tolist()) for i in range(16)
    ]
    _, mapped, threads = samples[0]
    assert {"memfd:loaderscope-arrays", "memfd:loaderscope-packed", "rows.npy"} <= set(mapped)
    assert threads == ({1}, "1", True)
    assert type(dataset.grid) is np.ndarray and dataset.grid.flags.f_contiguous
    assert np.array_equal(dataset.grid, grid), "a worker's write must stay in that worker"


def test_share_arrays_says_why_it_does_not_apply():
    spec, dataset = FixSpec("share-arrays"), Holder(grid=numbers())
    assert "forked" in api.obstacle(loader_over(dataset, "fork"), spec)
    loader = loaderscope.fix(loader_over(dataset, "fork"), "share-arrays", "start-method=spawn")
    assert api.obstacle(loader, spec) == "Already shared: dataset.grid."


def test_the_arrays_inside_a_packed_list_are_not_moved_again():
    loader = loader_over(Holder(items=loaderscope.PackedList(np.arange(50_000))), "spawn")
    assert api.obstacle(loader, FixSpec("share-arrays")) == "The dataset holds no large NumPy array."
