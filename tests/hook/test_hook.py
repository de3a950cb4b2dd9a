"""The hook sees every loader, and changes nothing."""

import json
import os
import subprocess
import sys

import pytest

import loaderscope
from loaderscope.store.reader import RunFolder

from support.jobs import Job, cli, write_script

pytestmark = pytest.mark.job

EVERY_KIND = """
import contextlib, hashlib, json, random, threading, signal

class Noisy(Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return torch.tensor([index, random.random(), np.random.rand(), torch.rand(1).item()])

class Batched(Noisy):
    def __getitems__(self, indices):
        return [self[index] for index in indices]

class Stream(IterableDataset):
    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        return (Noisy()[index] for index in range(info.id if info else 0, 24, info.num_workers if info else 1))

class Subclass(DataLoader):
    def __init__(self, dataset):
        super().__init__(dataset, batch_size=4, num_workers=1)

def main():
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    kept = {"persistent_workers": True, "num_workers": 1}
    loaders = [
        DataLoader(Noisy(), batch_size=4, shuffle=True, num_workers=2, multiprocessing_context="fork"),
        DataLoader(Noisy(), batch_size=4, shuffle=True, multiprocessing_context="spawn", **kept),
        DataLoader(Stream(), batch_size=4, multiprocessing_context="forkserver", **kept),
        DataLoader(Batched(), batch_size=4, shuffle=True),
        DataLoader(Stream(), batch_size=4, num_workers=2, multiprocessing_context="fork"),
        Subclass(Noisy()),
    ]
    digest = hashlib.sha256()
    for epoch in range(2):
        for batches in zip(*loaders):
            digest.update(repr([batch.tolist() for batch in batches]).encode())
    states = [random.random(), np.random.rand(), torch.rand(1).item()]
    heavy = {"memray", "pandas", "panel", "loaderscope.fixes", "loaderscope.trials"} & set(sys.modules)
    print(json.dumps([digest.hexdigest(), states, len(loaders[0]), isinstance(loaders[5], DataLoader), sorted(heavy)]))

if __name__ == "__main__":
    with __import__("loaderscope").watch(sys.argv[1]) if sys.argv[1:] else contextlib.nullcontext():
        main()
"""


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    script = write_script(tmp_path_factory.mktemp("kinds"), EVERY_KIND)
    return script, subprocess.check_output([sys.executable, script], text=True)


@pytest.fixture(scope="module", params=["run", "watch"])
def watched(request, bare):
    script, out = bare[0], bare[0].with_name(request.param)
    if request.param == "run":
        return out, cli("run", "--out", out, "--", sys.executable, script)
    return out, subprocess.run([sys.executable, script, out], capture_output=True, text=True)


def test_batches_and_random_state_are_those_of_the_bare_job(bare, watched):
    assert watched[1].returncode == 0, watched[1].stderr
    assert watched[1].stdout == bare[1]


def test_every_loader_is_described(bare, watched):
    (node,) = RunFolder(watched[0]).nodes
    loaders = sorted(node.loaders.values(), key=lambda loader: loader.number)
    described = [[getattr(each, name) for name in ("dataset", "type", "num_workers", "iterable")] for each in loaders]
    assert described == [
        ["Noisy", "DataLoader", 2, False],
        ["Noisy", "DataLoader", 1, False],
        ["Stream", "DataLoader", 1, True],
        ["Batched", "DataLoader", 0, False],
        ["Stream", "DataLoader", 2, True],
        ["Noisy", "Subclass", 1, False],
    ]
    assert [each.start_method for each in loaders[:4]] == ["fork", "spawn", "forkserver", None]
    lines = bare[0].read_text().splitlines()
    assert lines[int(loaders[5].created_at.removeprefix("train.py:")) - 1].strip() == "Subclass(Noisy()),"
    assert node.status == "finished"


def test_every_batch_is_timed_on_both_sides(watched):
    batches = loaderscope.open_run(watched[0]).batches
    assert batches.groupby("loader").size().tolist() == [12] * 6
    assert (batches[["wait_seconds", "fetch_seconds", "collate_seconds"]] > 0).all(axis=None)
    assert batches["ready"].notna().all()
    assert batches["step_seconds"].isna().tolist() == batches["first"].tolist()
    assert batches["first"].sum() == 12
    assert batches.query("loader == 0")["worker"].tolist() == [0, 1] * 6
    assert batches.query("loader == 3")["worker"].isna().all()


def test_workers_that_restart_are_new_processes_and_none_is_called_dead(watched):
    report = json.loads(cli("report", watched[0], "--json").stdout)
    workers = [(each["loader"], each["worker"]) for each in report["processes"] if each["role"] == "worker"]
    assert [workers.count(slot) for slot in [(0, 0), (0, 1), (1, 0), (2, 0)]] == [2, 2, 1, 1]
    assert "worker-killed" not in [finding["cause"] for finding in report["findings"]]


def test_the_job_keeps_its_own_exceptions_lifetimes_and_sitecustomize(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MARK = 'theirs'")
    script = """
    import gc, signal, sitecustomize, threading, weakref
    assert sitecustomize.MARK == "theirs"
    gc.disable()

    class Stream(IterableDataset):
        def __iter__(self):
            try:
                yield from range(100)
            finally:
                print("closed")

    for _ in DataLoader(Stream()):
        break
    print("after the loop", threading.active_count())

    loader = DataLoader(Stream(), num_workers=1)
    alive = weakref.ref(loader.dataset)
    iterator = iter(loader)
    (worker,) = iterator._workers
    del iterator, loader
    print(worker.is_alive(), alive())

    from loaderscope.hook import loaders
    for _ in DataLoader(Stream(), batch_size=50):
        assert loaders.by_number(2).batch_size == 50, "a loader that nothing names can still be tried"

    def ring(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, ring)
    caught = 0
    for _ in range(300):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            for _ in DataLoader(range(100_000), collate_fn=len):
                pass
        except TimeoutError:
            caught += 1
    print("alarms arrived", caught == 300)

    data = list(range(8))
    for _ in range(3):
        list(DataLoader(data, batch_size=8))
    os.left_open = iter(DataLoader(data))
    """
    with Job(tmp_path, script, env={"PYTHONPATH": str(tmp_path / "site")}) as job:
        assert job.finish() == 0, job.stderr
    assert job.stdout.splitlines()[:2] == ["closed", "after the loop 1"]
    assert job.stdout.splitlines()[-3:] == ["False None", "closed", "alarms arrived True"]
    assert "hook is off" not in job.stderr
    assert "AttributeError" not in job.stderr
    assert job.report()["loaders"][-2]["batches"] == 3, "a loader rebuilt at one line keeps its number"


@pytest.mark.parametrize(
    "sabotage",
    [
        "del torch.utils.data.dataloader._BaseDataLoaderIter._reset",
        "import loaderscope.hook.loaders as ours; ours.describe = None",
    ],
)
def test_a_mismatch_turns_the_hook_off_with_one_warning(tmp_path, sabotage):
    script = f"""
    import loaderscope
    {sabotage}
    with loaderscope.watch("run") as run:
        print(sum(int(batch) for _ in range(2) for batch in DataLoader(range(10))))
        while not len(run.memory):
            time.sleep(0.1)
    """
    result = subprocess.run(
        [sys.executable, write_script(tmp_path, script)], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, "90\n")
    assert result.stderr.count("the hook is off") == 1
    assert "batches" in RunFolder(tmp_path / "run").nodes[0].gaps


def test_a_fixed_loader_keeps_its_line_and_its_replaced_workers(tmp_path):
    script = """
    import loaderscope
    fixed = loaderscope.fix(DataLoader(range(40), num_workers=1), "recycle-workers=4")
    for step, _ in enumerate(fixed):
        if step == 1:
            list(DataLoader(range(2), num_workers=1))
    """
    with Job(tmp_path, script) as job:
        assert job.finish() == 0
    report, lines = job.report(), (tmp_path / "train.py").read_text().splitlines()
    workers = [process["loader"] for process in report["processes"] if process["role"] == "worker"]
    assert workers.count(1) == 1 and workers.count(0) > 4
    assert "loaderscope.fix" in lines[int(report["loaders"][0]["created_at"].split(":")[1]) - 1]


def test_watch_twice_is_one_run_and_stop_restores_torch(tmp_path):
    script = """
    import loaderscope, psutil
    Iterator = torch.utils.data.dataloader._BaseDataLoaderIter
    original = Iterator.__next__
    first = loaderscope.watch()
    assert loaderscope.watch().path == first.path and Iterator.__next__ is not original
    assert not psutil.Process().children()
    list(DataLoader(range(3)))
    first.stop()
    assert Iterator.__next__ is original and "LOADERSCOPE_SPOOL" not in os.environ
    list(DataLoader(range(5)))
    with loaderscope.watch() as second:
        list(DataLoader(range(7)))
    print(len(first.batches), len(second.batches))
    """
    environment = os.environ | {"LOADERSCOPE_DIR": str(tmp_path / "runs")}
    assert subprocess.check_output([sys.executable, write_script(tmp_path, script)], env=environment) == b"3 7\n"
