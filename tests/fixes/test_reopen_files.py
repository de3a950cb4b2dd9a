import contextlib
import io
import itertools
import json
import os
import sqlite3
import tarfile
import zipfile

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fixes.samples import Holder, every_handle, loader_over, read
from torch.utils.data import IterableDataset, get_worker_info

import loaderscope
from loaderscope.fixes import api, descriptors, lmdb_handles
from loaderscope.fixes.registry import FixSpec
from loaderscope.fixes.reopen_files import sqlite_handles

COUNT = 48
RECORDS = [b"%04d" % index for index in range(COUNT)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("handles")
    (folder / "binary").write_bytes(b"".join(record.ljust(4096) for record in RECORDS))
    (folder / "text").write_bytes(b"".join(record + b"\r\n" for record in RECORDS))
    with zipfile.ZipFile(folder / "zip", "w") as archive:
        for index, record in enumerate(RECORDS):
            archive.writestr(str(index), record)
    for name, mode in (("tar", "w"), ("tar.gz", "w:gz")):
        with tarfile.open(folder / name, mode) as tar:
            for index, record in enumerate(RECORDS):
                member = tarfile.TarInfo(str(index))
                member.size = len(record)
                tar.addfile(member, io.BytesIO(record))
    with h5py.File(folder / "h5", "w") as file:
        file["group/data"] = np.array([list(record) for record in RECORDS], np.uint8)
    with lmdb.open(str(folder / "lmdb"), max_dbs=2) as env:
        database = env.open_db(b"named")
        with env.begin(write=True) as transaction:
            for index, record in enumerate(RECORDS):
                transaction.put(b"%d" % index, record)
                transaction.put(b"%d" % index, record, db=database)
    with contextlib.closing(sqlite3.connect(folder / "sqlite")) as connection, connection:
        connection.execute("CREATE TABLE records (id, data)")
        connection.executemany("INSERT INTO records VALUES (?, ?)", enumerate(RECORDS))
    pq.write_table(pa.table({"data": RECORDS}), folder / "parquet", row_group_size=1)
    return folder


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def dataset(folder, opened):
    env = opened(lmdb.open(str(folder / "lmdb"), readonly=True, max_dbs=2))
    connection = opened(contextlib.closing(sqlite3.connect(folder / "sqlite")))
    connection.row_factory = sqlite3.Row
    tar = opened(tarfile.open(folder / "tar"))  # noqa: SIM115
    return Holder(
        every_handle,
        COUNT,
        binary=opened((folder / "binary").open("rb")),
        text=opened((folder / "text").open(newline="")),
        archive=opened(zipfile.ZipFile(folder / "zip")),
        tar=tar,
        members=tar.getmembers(),
        compressed=opened(tarfile.open(folder / "tar.gz")),
        column=opened(h5py.File(folder / "h5"))["group/data"],
        env=env,
        database=env.open_db(b"named", create=False),
        transaction=env.begin(),
        cursor=connection.cursor(),
        parquet=opened(pq.ParquetFile(folder / "parquet")),
        extra={},
    )


def assert_right(samples):
    assert len(samples) == COUNT
    for found, record in zip(samples, RECORDS, strict=True):
        assert found == dict.fromkeys(found, record) | {"text": record + b"\r\n"}


def test_forked_workers_read_every_handle_without_moving_the_trainers(dataset, folder, opened):
    column = opened(h5py.File(opened((folder / "h5").open("rb"))))["group/data"]
    parquet = pq.ParquetFile(opened((folder / "parquet").open("rb")), pre_buffer=False)
    dataset.extra = {
        "h5py over a file": lambda index: bytes(column[index]),
        "parquet over a file": lambda index: parquet.read_row_group(index, use_threads=False)["data"][0].as_py(),
    }
    loader = loaderscope.fix(loader_over(dataset), "reopen-files")

    def state():
        own_readers = [line for line in dataset.env.readers().splitlines() if line.split()[0] == str(os.getpid())]
        paths = {descriptor for descriptor, path in descriptors.open_files() if path.startswith(str(folder))}
        return {key: value for key, value in descriptors.positions().items() if key in paths}, own_readers

    before = state()
    assert_right(read(loader))
    assert state() == before
    assert_right([dataset[index] for index in range(COUNT)])


def test_a_spawned_worker_opens_every_handle(dataset):
    assert_right(read(loaderscope.fix(loader_over(dataset, "spawn", workers=1), "reopen-files")))
    assert_right([dataset[index] for index in range(COUNT)])


def next_bytes(dataset, _index):
    return dataset.file.read(20_000)[:4]


def test_each_worker_starts_where_the_trainer_stood_even_in_a_deleted_file(tmp_path, opened):
    (tmp_path / "data").write_bytes(b"".join(record.ljust(20_000) for record in RECORDS))
    dataset = Holder(next_bytes, 4, file=opened((tmp_path / "data").open("rb")))
    os.remove(tmp_path / "data")
    dataset.file.read(20_000)
    loaderscope.fix(dataset, "reopen-files")
    assert read(loader_over(dataset, batch_size=1)) == [b"0001", b"0001", b"0002", b"0002"]
    assert dataset[0] == b"0001"


def lmdb_record(dataset, index):
    with dataset.env.begin() as transaction:
        return transaction.get(b"%d" % index)


def test_lmdbs_reader_table_does_not_fill_up(folder, opened):
    dataset = Holder(lmdb_record, COUNT, env=opened(lmdb.open(str(folder / "lmdb"), readonly=True)))
    loader = loaderscope.fix(loader_over(dataset, sampler=list(range(COUNT)) * 8), "reopen-files")
    for _ in range(4):
        assert read(loader) == RECORDS * 8
    assert len(dataset.env.readers().splitlines()) <= 4  # a heading, the trainer, and the last epoch's workers
    assert dataset[3] == RECORDS[3]


def test_a_file_open_for_writing_is_left(tmp_path, opened):
    dataset = Holder(log=opened((tmp_path / "log").open("w")))
    assert "dataset.log: open for writing" in api.obstacle(loader_over(dataset, "spawn"), FixSpec("reopen-files"))


def test_what_cannot_reach_a_spawned_worker_is_named(opened):
    dataset = Holder(db=opened(contextlib.closing(sqlite3.connect(":memory:"))))
    [outcome] = api.apply(loader_over(dataset, "spawn"), [FixSpec("reopen-files")]).outcomes
    assert "dataset.db cannot reach a spawned worker" in outcome.left[0]


def test_closed_handles_are_passed_over(folder):
    handles = [
        (folder / "binary").open("rb"),
        zipfile.ZipFile(folder / "zip"),
        h5py.File(folder / "h5"),
        lmdb.open(str(folder / "lmdb"), readonly=True),
        sqlite3.connect(folder / "sqlite"),
        pq.ParquetFile(folder / "parquet"),
    ]
    for handle in handles:
        handle.close()
    loader = loader_over(Holder(handles=handles), "spawn")
    assert api.obstacle(loader, FixSpec("reopen-files")) == "The dataset holds no open file."


def test_lmdb_opens_where_its_lock_file_cannot_be_written(tmp_path):
    with lmdb.open(str(tmp_path)) as env:
        with env.begin(write=True) as transaction:
            transaction.put(b"key", b"value")
        recipe = lmdb_handles.recipe(env, [])
    (tmp_path / "lock.mdb").unlink()
    (tmp_path / "lock.mdb").mkdir()  # permissions would not stop root
    with lmdb_handles.follow(recipe) as env, env.begin() as transaction:
        assert transaction.get(b"key") == b"value"


class Lines(IterableDataset):
    def __init__(self, file):
        self.file = file

    def __iter__(self):
        return iter(self.file)


class ShardedLines(Lines):
    def __iter__(self):
        worker = get_worker_info()
        return itertools.islice(self.file, worker.id, None, worker.num_workers)


def test_a_stream_is_declined_unless_it_shards(folder, opened):
    file = opened((folder / "text").open("rb"))
    for subject in (Lines(file), loader_over(Lines(file)), loader_over(Lines(file), "spawn")):
        assert "does not shard" in api.obstacle(subject, FixSpec("reopen-files"))
    lines = read(loaderscope.fix(loader_over(ShardedLines(file)), "reopen-files"))
    assert sorted(line.strip() for line in lines) == RECORDS


@pytest.mark.parametrize("detect_types", range(4))
def test_sqlite_is_connected_again_with_its_options(tmp_path, opened, monkeypatch, detect_types):
    monkeypatch.setitem(sqlite3.converters, "POINT", json.loads)
    original = opened(contextlib.closing(sqlite3.connect(tmp_path / "db", detect_types=detect_types)))
    original.executescript("""
        CREATE TABLE t (p point, name); INSERT INTO t VALUES ('[1]', 'a'), ('[2]', 'A'), ('[3]', 'a');
        PRAGMA case_sensitive_like = 1; PRAGMA reverse_unordered_selects = 1;
    """)
    query = "SELECT p, '[7]' AS \"q [point]\" FROM t WHERE name LIKE 'a'"
    expected = original.execute(query).fetchall()
    recipe = sqlite_handles.recipe(original)
    del sqlite3.converters["POINT"]
    assert opened(contextlib.closing(sqlite_handles.follow(recipe))).execute(query).fetchall() == expected
    sqlite3.converters["POINT"] = json.loads
    original.create_function("upper", 1, str.lower)
    with pytest.raises(loaderscope.LoaderscopeError, match="functions or collations of its own"):
        sqlite_handles.recipe(original)
