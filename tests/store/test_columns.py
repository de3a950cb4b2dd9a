"""A run names its columns, so releases with different measures read each other's runs."""

import json
import math
from typing import Annotated, NamedTuple

import numpy as np
import pytest

from loaderscope import LoaderscopeError
from loaderscope.model import records
from loaderscope.model.records import GAP, GpuRow, Key, Mean, Peak, Sum, Table, WideLast, WidePeak
from loaderscope.store import columns
from loaderscope.store.creation import create_node
from loaderscope.store.reader import RunFolder
from loaderscope.store.writer import NodeWriter

START = 1_700_000_040  # a whole minute


class LaterGpuRow(NamedTuple):
    """With two more columns, one that is wider, and one less."""

    time: WideLast
    gpu: Key
    joules: Sum = GAP
    throttled: Annotated[int, "b", "last"] = -1
    utilisation: Mean = GAP
    memory_used: WidePeak = GAP
    memory_size: Peak = GAP


LATER_GPU = Table("gpu", LaterGpuRow, key="gpu")


def record(path, table, **values):
    """Two minutes, by a release in which `table` has taken the place of its namesake."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "TABLES", [table if each.name == table.name else each for each in records.TABLES])
        node = create_node(path, ["job"], mode="run", environment={}, directory="/")
        writer = NodeWriter(node)
    for second in range(120):
        writer.add(table, table.row(START + second, 3, utilisation=0.5, memory_used=second, **values))
    writer.close()
    return node


def test_a_new_measure_is_one_field(tmp_path):
    node = record(tmp_path, LATER_GPU, joules=2)
    assert ["joules", "f", "sum"] in json.loads((node / "node.json").read_text())["tables"]["gpu"]
    (recorded,) = RunFolder(tmp_path).nodes
    assert recorded.read(LATER_GPU)["joules"].tolist() == [2] * 120
    assert recorded.read(LATER_GPU, most=10)["joules"].tolist() == [120, 120]


@pytest.mark.parametrize(("most", "peaks"), [(1000, list(range(120))), (10, [59, 119])])
def test_a_later_run_is_read_without_its_new_columns(tmp_path, most, peaks):
    record(tmp_path, LATER_GPU, joules=2, throttled=1)
    rows = RunFolder(tmp_path).nodes[0].read(records.GPU, most=most)
    assert rows.dtype.names == GpuRow._fields
    assert rows["memory_used"].tolist() == peaks
    assert set(rows[["gpu", "utilisation"]].tolist()) == {(3, 0.5)}
    assert np.isnan(rows["job_memory"]).all()


@pytest.mark.parametrize("names_columns", [True, False])
def test_an_earlier_run_has_gaps_for_the_new_columns(tmp_path, names_columns):
    class ReleasedGpuRow(NamedTuple):
        time: WideLast
        gpu: Key
        utilisation: Mean = GAP
        memory_used: Peak = GAP
        memory_size: Peak = GAP
        job_memory: Peak = GAP

    node = record(tmp_path, Table("gpu", ReleasedGpuRow, key="gpu"))
    if not names_columns:
        about = json.loads((node / "node.json").read_text())
        del about["tables"]
        (node / "node.json").write_text(json.dumps(about))
    rows = RunFolder(tmp_path).nodes[0].read(LATER_GPU, start=START + 99)
    assert rows["memory_used"].tolist() == list(range(100, 120))
    last = LaterGpuRow(*rows[-1].tolist())
    assert math.isnan(last.joules)
    assert last.throttled == -1


def test_a_release_that_knows_only_format_1_is_kept_from_other_columns(tmp_path):
    assert columns.format_of(columns.FORMAT_1) == 1
    record(tmp_path, LATER_GPU)
    header = json.loads((tmp_path / "run.json").read_text())
    assert header["format"] == 2
    (tmp_path / "run.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(LoaderscopeError, match="Upgrade"):
        RunFolder(tmp_path)


LEADING = [["time", "d"], ["gpu", "I"]]


@pytest.mark.parametrize(
    "named",
    [
        [],
        LEADING[:1],
        LEADING[::-1],
        [*LEADING, ["utilisation", "O"]],
        [*LEADING, ["utilisation", "999999999f"]],
        [*LEADING, ["gpu", "f"]],
        [*LEADING, ["", "f"]],
        [*LEADING, *([f"c{number}", "b"] for number in range(300))],
    ],
)
def test_a_table_with_senseless_columns_is_empty(tmp_path, named):
    node = record(tmp_path, records.GPU)
    about = json.loads((node / "node.json").read_text())
    about["tables"]["gpu"] = named
    (node / "node.json").write_text(json.dumps(about))
    rows = RunFolder(tmp_path).nodes[0].read(records.GPU)
    assert len(rows) == 0
    assert rows.dtype.names == GpuRow._fields
