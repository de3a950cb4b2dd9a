"""Jobs that do unusual things to their own process."""

import pytest

from support.jobs import Job, wait_for

pytestmark = pytest.mark.job


def test_a_job_that_forks_moves_closes_descriptors_and_starts_programs(tmp_path):
    script = """
    import subprocess

    def epoch(workers):
        return int(sum(DataLoader(range(10), num_workers=workers)))

    print(epoch(1), flush=True)
    if (child := os.fork()) == 0:
        print(epoch(0), flush=True)
        os._exit(0)
    os.waitpid(child, 0)
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    subprocess.run([sys.executable, "-c", "import sys; print([n for n in sys.modules if 'loaderscope.' in n])"])
    subprocess.run([sys.executable, "-I", "-c", "print('isolated')"])

    os.closerange(3, 4096)
    mine = [open(f"mine-{number}", "w+") for number in range(40)]
    mine[0].write("unread"), mine[0].flush(), mine[0].seek(0)
    print(epoch(0), epoch(2))
    print([os.path.getsize(file.name) for file in mine] == [6] + [0] * 39, mine[0].read(), flush=True)
    """
    with Job(tmp_path, script) as job:
        assert job.finish() == 0, job.stderr
    assert job.stdout.splitlines() == ["45", "45", "[]", "isolated", "45 45", "True unread"]
    assert "hook is off" not in job.stderr
    assert sum(loader["batches"] for loader in job.report()["loaders"]) == 40


def test_a_job_that_daemonises_is_followed_to_its_end(tmp_path):
    script = """
    reader, writer = os.pipe()
    if os.fork():
        os.read(reader, 1)
        sys.exit(0)
    os.setsid()
    for step, _ in enumerate(until_stopped(DataLoader(range(10**6), num_workers=1))):
        step or os.write(writer, b"x")
    print(step + 1, flush=True)
    """
    with Job(tmp_path, script) as job:
        assert job.launcher.wait(150) == 0
        try:
            assert job.run.status == "running"
        finally:
            (tmp_path / "stop").touch()
        wait_for(lambda: job.run.status != "running")
    assert job.report()["loaders"][0]["batches"] == int(job.stdout) + 1


def test_ten_thousand_epochs_and_a_thousand_loaders_leave_nothing_open(tmp_path):
    script = """
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    loader, total = DataLoader(range(2), collate_fn=sum), 0
    forking = DataLoader(range(2), collate_fn=sum, num_workers=1)
    sum(loader)
    before = descriptors()
    for epoch in range(10_000):
        total += sum(loader) + (sum(forking) if epoch % 250 == 0 else 0)
    datasets = [[number] for number in range(1000)]
    for dataset in datasets:
        total += sum(DataLoader(dataset, collate_fn=sum))
    while descriptors() > before:
        time.sleep(0.1)
    print(total)
    """
    with Job(tmp_path, script) as job:
        assert job.finish() == 0, job.stderr
    assert int(job.stdout) == 10_000 + 40 + sum(range(1000))
    gaps = job.run.nodes[0].gaps
    assert not {"findings", "hook", "collector"} & gaps.keys()
    recorded = [each["batches"] for each in job.report()["loaders"]]
    made = [20_002, 80] + [1] * 1000
    if "batches" not in gaps:
        assert recorded == made
    else:  # a collector that is starved of CPU may lose some, and then says so
        assert "fell behind" in gaps["batches"]
        assert 0 < sum(recorded) < sum(made)
