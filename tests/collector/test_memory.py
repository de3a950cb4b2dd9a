"""Our figures against the kernel's own."""

import mmap
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import loaderscope
from loaderscope.linux import memory_maps, shared_memory
from loaderscope.linux.counters import Gone, counters_of
from loaderscope.model.words import MIB

from support.jobs import Job


def rollup(pid, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]) * 1024


@pytest.mark.job
def test_private_memory_and_the_total_agree_with_proc(tmp_path):
    script = """
    class Names(Dataset):
        def __init__(self):
            self.names = [f"{number:0150d}" for number in range(400_000)]
            self.table = np.ones(200 * 2**20, np.uint8)

        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            if index < 2:
                sum(len(name) for name in self.names)
            return index

    for step, _ in enumerate(until_stopped(DataLoader(Names(), num_workers=2))):
        if step == 10:
            print("copied", flush=True)
    """
    with Job(tmp_path, script) as job:
        job.wait_for(lambda: "copied" in job.stdout)
        run, workers = loaderscope.open_run(job.path), job.workers()
        pids = [pid for pid in run.memory["pid"].unique() if psutil.pid_exists(pid)]

        def agrees():
            last = run.memory.groupby("pid").last()
            private = [last["private_bytes"][each.pid] / rollup(each.pid, "Private_Dirty") for each in workers]
            total = run.totals["total_bytes"].iloc[-1] / sum(rollup(pid, "Pss_Anon") for pid in pids)
            return all(abs(ratio - 1) < 0.05 for ratio in [*private, total])

        job.wait_for(agrees, "agreement with /proc")
        assert 75 * MIB < rollup(workers[0].pid, "Private_Dirty") < 130 * MIB
        last = run.totals.iloc[-1]
        assert last["summed_rss_bytes"] > 2 * last["total_bytes"]


def test_a_written_shared_mapping_is_not_private():
    before = memory_maps.detail(os.getpid()).private
    with mmap.mmap(-1, 64 * MIB) as shared:
        for page in range(0, len(shared), 4096):
            shared[page] = 1
        assert memory_maps.detail(os.getpid()).private - before < 16 * MIB
        segments = shared_memory.segments({os.getpid(): counters_of(os.getpid()).mapped_shared}, "none")
    assert 64 * MIB in [segment.size for segment in segments]


def test_a_segment_counts_once_although_nobody_maps_it():
    descriptor = os.memfd_create("test")
    os.posix_fallocate(descriptor, 0, 7 * MIB)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[descriptor]) as holder:
        sizes = [segment.size for segment in shared_memory.segments({os.getpid(): 0, holder.pid: 0}, "none")]
    os.close(descriptor)
    assert sizes.count(7 * MIB) == 1


def test_psutil_and_proc_tell_the_same_and_both_see_an_exit():
    with subprocess.Popen([sys.executable, "-c", "print(); input(); exit(5)"], stdin=-1, stdout=-1) as child:
        child.stdout.readline()
        ours = counters_of(child.pid)
        theirs = psutil.Process(child.pid)
        assert (ours.parent, ours.threads, ours.descriptors) == (theirs.ppid(), theirs.num_threads(), theirs.num_fds())
        assert ours.rss == pytest.approx(theirs.memory_info().rss, rel=0.2)
        child.stdin.write(b"\n")
        child.stdin.flush()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        with pytest.raises(Gone) as gone:
            counters_of(child.pid)
        assert gone.value.code == 5
        assert theirs.status() == psutil.STATUS_ZOMBIE
