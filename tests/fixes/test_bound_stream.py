import itertools
import pickle
import random

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from fixes.samples import Holder, loader_over, read

import loaderscope
from loaderscope.adapters import hf_datasets
from loaderscope.fixes import api
from loaderscope.fixes.bound_stream import reader
from loaderscope.fixes.registry import FixSpec

SPEC = FixSpec("bound-stream")


@pytest.fixture(autouse=True)
def _offline_and_known(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "SLEEP_TIME_ON_THREADS_SHUTDOWN", 0)
    # So that these tests tell whether a new version can be added to the list.
    monkeypatch.setattr(hf_datasets, "KNOWN_VERSIONS", (".".join(datasets.__version__.split(".")[:2]),))


@pytest.fixture
def stream(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_TABLE_BYTES", 500)
    files = [str(tmp_path / f"{shard}.parquet") for shard in range(2)]
    for shard, path in enumerate(files):
        ids = range(shard * 200, shard * 200 + 200)
        columns = {"id": ids, "group": [i % 3 or None for i in ids], "tags": [{"names": [str(i)]} for i in ids]}
        pq.write_table(pa.table(columns), path, row_group_size=70)
    return lambda **options: load(files, tmp_path, **options)


def load(files, folder, kind="parquet", **options):
    return datasets.load_dataset(kind, data_files=files, split="train", streaming=True, cache_dir=folder, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"columns": ["tags", "id"]},
        {"filters": [("group", "==", 1), ("id", ">", 90)]},
        {"columns": ["tags"], "filters": [[("id", "<", 5)], [("group", "in", [2])]]},
        {"columns": ["id"], "filters": pc.field("group").is_null(), "batch_size": 16},
    ],
)
def test_the_rows_and_their_order_stay_the_same(stream, options):
    expected, fixed = list(stream(**options)), stream(**options)
    assert api.change(fixed, [SPEC])[0].applied
    assert list(fixed) == expected != []


def test_it_reaches_under_shuffles_and_maps_and_into_workers(stream):
    def build():
        mixed = datasets.interleave_datasets([stream(), stream().reshard()])
        return loader_over(mixed.shuffle(seed=1, buffer_size=20).map(lambda row: {"twice": row["id"] * 2}))

    fixed = api.apply(build(), [SPEC])
    assert fixed.outcomes[0].applied and read(fixed.loader) == read(build())
    assert "already" in api.obstacle(fixed.loader, SPEC)


def test_a_fixed_stream_pickles(stream):
    assert list(pickle.loads(pickle.dumps(loaderscope.fix(stream(), "bound-stream")))) == list(stream())


def test_one_huge_row_group_is_read_in_bounded_memory(tmp_path):
    rows = [np.random.default_rng(index).bytes(16_384) for index in range(4000)]
    pq.write_table(pa.table({"x": rows}), tmp_path / "big.parquet", use_dictionary=False, write_batch_size=32)

    def peak(stream):
        before = pa.total_allocated_bytes()
        return max(pa.total_allocated_bytes() - before for _ in stream)

    bounded = peak(loaderscope.fix(load(str(tmp_path / "big.parquet"), tmp_path), "bound-stream"))
    assert 0 < bounded < peak(load(str(tmp_path / "big.parquet"), tmp_path)) / 4


def test_a_bad_file_is_skipped_only_when_asked(stream, tmp_path):
    (tmp_path / "1.parquet").write_bytes(b"not parquet")
    assert len(list(loaderscope.fix(stream(on_bad_files="skip"), "bound-stream"))) == 200
    with pytest.raises(pa.ArrowInvalid):
        list(loaderscope.fix(stream(), "bound-stream"))


def test_it_declines_what_it_does_not_know(stream, tmp_path, monkeypatch):
    (tmp_path / "lines.txt").write_text("a\n")
    assert "does not read Parquet" in api.obstacle(load(str(tmp_path / "lines.txt"), tmp_path, "text"), SPEC)
    assert "not a Hugging Face stream" in api.obstacle(Holder(), SPEC)
    parquet = stream()
    monkeypatch.setattr(datasets, "__version__", "99.1.0")
    assert "the job has 99.1.0" in api.obstacle(parquet, SPEC)


@pytest.mark.parametrize("seed", range(8))
def test_a_checkpoint_is_the_same_with_and_without_it(stream, seed):
    draw = random.Random(seed)
    options = [{}, {"batch_size": 16}, {"filters": [("id", "not in", list(range(70, 150)))]}, {}][seed % 4]
    shapes = [
        lambda rows: rows,
        lambda rows: rows.map(lambda batch: batch, batched=True, batch_size=9),
        lambda rows: rows.select_columns(["id"]).with_format("numpy"),
    ]
    taken = draw.randrange(75, 260)

    def checkpoint(rows):
        seen = [row["id"] for row in itertools.islice(rows, taken)]
        return seen, rows.state_dict()

    for shape in shapes:
        plain = shape(stream(**options))
        fixed = loaderscope.fix(shape(stream(**options)), "bound-stream")
        seen, state = checkpoint(fixed)
        assert (seen, state) == checkpoint(plain)
        for rows in (plain, fixed):
            rows.load_state_dict(state)
        assert [row["id"] for row in fixed] == [row["id"] for row in plain]
