"""The way from the hook to the collector: batches that are held, a pipe that is full, and the rate that results."""

import os
from types import SimpleNamespace

import pytest

import loaderscope
from loaderscope.collector.pace import Pace
from loaderscope.diagnosis.evidence import Loader
from loaderscope.model import records
from loaderscope.model.spool import BATCH_FRAME, FRAME_HEAD, Batch, FetchEnd, LoaderSettings
from loaderscope.store.spool import Spool

from support.jobs import Job


@pytest.mark.job
@pytest.mark.parametrize("workers", [0, 2])
def test_the_last_batches_before_a_pause_are_recorded_during_it(tmp_path, workers):
    script = f"""
    batches = iter(DataLoader(range(1000), num_workers={workers}))
    print([int(next(batches)) for _ in range(300)] == list(range(300)), flush=True)
    for _ in until_stopped(range(10**6)):
        pass
    """
    with Job(tmp_path, script) as job:
        run = loaderscope.open_run(job.run.path)
        job.wait_for(lambda: len(run.batches) == 300, "every batch")
        assert job.finish() == 0
    assert job.stdout == "True\n"
    assert len(run.batches) == 300 and run.batches["ready"].notna().all()


@pytest.mark.parametrize("size", [40, 2100, 4096])
def test_a_full_pipe_is_noticed_whatever_the_size_of_its_frames(tmp_path, size):
    spool, length = Spool.create(tmp_path), size - FRAME_HEAD.size
    frame = FRAME_HEAD.pack(BATCH_FRAME, length, 1) + bytes(length)
    try:
        with pytest.raises(BlockingIOError):
            while True:
                os.write(spool.descriptor, frame)
        assert list(spool.frames()) and spool.was_full
        os.write(spool.descriptor, frame)
        assert len(list(spool.frames())) == 1 and not spool.was_full
    finally:
        spool.close(remove=True)


def test_held_batches_do_not_make_a_steady_rate_or_queue_waver():
    rows = []
    recorder = SimpleNamespace(
        epoch=0.0, now=lambda: 0.0, add=lambda table, row: table is records.PACE and rows.append(row)
    )
    pace = Pace(loader := Loader(0, 0, 0, 0, None, LoaderSettings("Rows", "DataLoader", 1, "fork", 0)), recorder)
    for number in range(1, 600):  # each is finished two batches ahead
        pace.fetched(0, FetchEnd((number - 2) / 100, 0.001, 0.001, number), restarted=False)
    for second, held in enumerate([0, 4, 1, 4, 0], 1):
        for number in range(loader.received + 1, second * 100 - held + 1):
            pace.batch(Batch(0, 0, number / 100, 0.0, 0.01, records.GAP, records.GAP))
        pace.close_second(second)
        assert loader.queued == 2
    assert [row.batches / row.seconds for row in rows] == pytest.approx([100] * 5)
