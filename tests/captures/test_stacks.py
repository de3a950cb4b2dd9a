"""Stacks of workers that are stuck in each way, crash stacks, and where the time goes."""

import json
import os
import signal
import sys

import pytest

from loaderscope.api.inspection import stacks
from loaderscope.captures import timing
from loaderscope.captures.stacks import groups
from loaderscope.collector import dumps
from loaderscope.model.probes import Frame

from support.jobs import PATIENCE, Job, cli, wait_for
from support.puppets import ONE_LOADER, Puppets

pytestmark = pytest.mark.job
STUCK = """
import signal

def own_handlers(worker):
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM):
        signal.signal(number, lambda *_: print("signalled", flush=True))

class Stuck(Puppet):
    def __getitem__(self, index):
        getattr(self, ["deadlock", "deadlock", "spin", "hold_gil", "deadlock"][index // 2 % 5])()

if __name__ == "__main__":
    signal.signal(signal.SIGRTMAX - 5, lambda *_: print("signalled", flush=True))
    next(iter(DataLoader(Stuck(), batch_size=2, num_workers=5, worker_init_fn=own_handlers)))
"""
PLACES = {0: "deadlock", 1: "deadlock", 2: "spin", 3: "hold_gil", 4: "deadlock"}


def innermost(found):
    return {each.worker: each.frames[0].function.split(".")[-1] for each in found.processes if each.frames}


@pytest.fixture(scope="module")
def stuck(tmp_path_factory):
    with Puppets(tmp_path_factory.mktemp("stuck"), STUCK) as job:
        job.workers(5)
        job.found = job.wait_for(
            lambda: PLACES.items() < innermost(found := stacks(job.run)).items() and found, "the workers to be stuck"
        )
        yield job


def test_each_stuck_worker_shows_its_line_and_indices(stuck):
    trainer, *workers = stuck.found.processes
    sources = ["lock.acquire()", "lock.acquire()", "while True: pass", "ctypes.PyDLL(None).pause()", "lock.acquire()"]
    assert [each.frames[0].source for each in workers] == sources
    assert [each.indices for each in workers] == [(0, 1), (2, 3), (4, 5), (6, 7), (8, 9)]
    assert all(each.fetching_seconds > 0 and each.frames[-1].function == "_worker_loop" for each in workers)
    assert [frame.source[:14] for frame in trainer.frames if frame.user] == ["next(iter(Data"]


def test_asking_again_neither_wakes_a_worker_nor_signals_the_job(stuck):
    stuck.wait_for(lambda: innermost(stacks(stuck.run)).get(3) == "hold_gil")
    assert stuck.stdout == "" and len(stuck.workers(5)) == 5


def test_identical_stacks_are_one_group_with_the_users_frames_first(stuck):
    found = {group.title: group for group in groups(stuck.found)}
    assert set(found) == {"Worker 0, worker 1 and worker 4", "Worker 2", "Worker 3", "Trainer"}
    assert found["Worker 3"].notes[0].startswith("Worker 3 has been fetching indices 6, 7 for ")
    assert [frame.function for frame in found["Trainer"].own] == ["<module>"] and found["Trainer"].inside
    assert "&lt;module&gt;" in stuck.found._repr_html_()


def test_the_command_prints_text_and_json(stuck):
    stuck.wait_for(lambda: "Worker 0, worker 1 and worker 4" in cli("stacks", stuck.path).stdout)
    document = json.loads(cli("stacks", stuck.path, "--json").stdout)
    assert document["format"] == 1 and len(document["processes"]) == 6
    for process in document["processes"]:
        assert {"host", "pid", "rank", "role", "loader", "worker", "frames"} <= set(process)
        assert all({"function", "file", "line"} <= set(frame) for frame in process["frames"])


def test_a_stopped_worker_has_a_reason_in_place_of_a_stack(stuck):
    pid = stuck.process(4)[1].pid
    os.kill(pid, signal.SIGSTOP)
    try:
        assert "stopped" in stuck.wait_for(lambda: stacks(stuck.run).processes[-1].missing)
    finally:
        os.kill(pid, signal.SIGCONT)
    stuck.wait_for(lambda: innermost(stacks(stuck.run)).get(4) == "deadlock")


@pytest.mark.parametrize(
    "start", ["", "import ipykernel, faulthandler; faulthandler.enable()"], ids=["script", "kernel"]
)
def test_a_worker_that_crashes_leaves_its_last_stack(tmp_path, start):
    with Puppets(tmp_path, start + ONE_LOADER) as job:
        job.order(job.process(1)[1], "crash", wait=False)
        assert job.launcher.wait(PATIENCE) == 1
        wait_for(lambda: job.run.status != "running")
        (death,) = stacks(job.run).deaths
        own = [frame for frame in death.frames if frame.user]
        assert (death.worker, own[0].source, len(death.indices)) == (1, "ctypes.string_at(0)", 2)
        assert "crashed here" in cli("stacks", job.path).stdout
        assert "Unexpected segmentation fault encountered in worker" in job.stderr


def test_a_dump_keeps_names_that_are_not_ascii():
    dump = b'Thread 0x1 (most recent call first):\n  File "/donn\\xe9es/\\u8bad.py", line ??? in d\\xe9code\n'
    assert dumps.frames_in(dump) == [Frame(function="décode", file="/données/训.py", line=None, user=True, source="")]


def test_where_the_time_goes_names_the_slow_lines(tmp_path):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "vision.py").write_text("import time\nclass Resize:\n    def __call__(self, _): time.sleep(0.01)\n")
    source = """
    sys.path.append(os.path.abspath("site-packages"))
    from vision import Resize

    def work(seconds):
        end = time.thread_time() + seconds
        while time.thread_time() < end: pass

    class Blur:
        def __call__(self, item):
            time.sleep(0.01)
            return item

    class Slow(Dataset):
        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            work(0.004)
            Resize()(index)
            return Blur()(index)

    def collate(items):
        time.sleep(0.02)
        return items

    if __name__ == "__main__":
        for batch in until_stopped(DataLoader(Slow(), batch_size=2, num_workers=1, collate_fn=collate), pause=0):
            pass
    """
    with Job(tmp_path, source) as job:
        (worker,) = job.workers(1)

        def slowest():
            rows = timing.where_the_time_goes(job.run.nodes[0], worker, 1).rows
            found = {source: detail for _, _, detail, source in rows[:4]}
            return set(found) == wanted and found

        wanted = {"while time.thread_time() < end: pass", "time.sleep(0.01)", "time.sleep(0.02)", "Resize()(index)"}
        detail = job.wait_for(slowest, "the slow lines")["Resize()(index)"]
        assert detail.startswith("Resize " if sys.version_info >= (3, 11) else "most in __call__")
        trainer = next(each for each in job.run.nodes[0].processes.values() if each.role == "trainer")
        assert "was not seen fetching" in timing.where_the_time_goes(job.run.nodes[0], trainer, 0.1).summary
