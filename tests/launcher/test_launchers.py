"""Ranks that no agent's environment names, and ranks that are restarted."""

import os
import signal

import pytest

from support.distributed import LOCKSTEP, LOOPBACK, free_port, torchrun, trainers
from support.jobs import Job

pytestmark = pytest.mark.job


def test_mp_spawn_gives_one_run_with_every_rank(tmp_path):
    source = """
def main(rank):
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)
    for batch in in_lockstep(DataLoader(range(100_000), num_workers=1, multiprocessing_context="fork")):
        pass
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
"""
    with Job(tmp_path, LOCKSTEP + source, env=LOOPBACK) as job:
        assert [(each.rank, each.loader, each.worker) for each in job.workers(2)] == [(0, 0, 0), (1, 0, 0)]
        assert job.finish() == 0, job.stderr
        report = job.report()
    assert report["status"] == "finished"
    assert sorted(each["rank"] for each in report["processes"] if each["role"] == "trainer") == [0, 1]


def test_after_an_elastic_restart_ranks_and_loaders_keep_their_numbers(tmp_path):
    source = "for batch in until_stopped(DataLoader(range(100_000), num_workers=1)): pass"
    command = torchrun(free_port(), "--nproc-per-node=2", "--max-restarts=1")
    with Job(tmp_path, source, command=command, env=LOOPBACK) as job:
        before = {each.pid for each in job.workers(2)}
        os.kill(trainers(job.run)[1][1].pid, signal.SIGKILL)
        death = job.finding("worker-killed")
        job.wait_for(lambda: not before & {each.pid for each in job.workers(2)}, "the ranks to restart")
        assert [(each.rank, each.loader) for each in job.workers(2)] == [(0, 0), (1, 0)]
        assert job.finish() == 0, job.stderr
        report = job.report()
    assert death.summary.startswith("Rank 1: The trainer")
    assert [each["summary"][:7] for each in report["findings"] if each["cause"] == "worker-killed"] == ["Rank 1:"]
    assert report["status"] == "finished"
    assert [(each["rank"], each["loader"]) for each in report["loaders"]] == [(0, 0), (1, 0)]
    assert sorted(each["rank"] for each in report["processes"] if each["role"] == "trainer") == [0, 0, 1, 1]
