"""Writer and reader share each event's type, and what does not fit it is dropped."""

import subprocess
import sys

import pytest

from loaderscope.model import events
from loaderscope.model.events import DeathEvent, FindingsEvent, StoredFinding, StoredFrame, WaitsEvent
from loaderscope.store import checked, files
from loaderscope.store.creation import create_node
from loaderscope.store.reader import RunFolder
from loaderscope.store.writer import NodeWriter

FRAME = {"function": "load", "file": "a.py"}
DEATH = {"kind": "death", "time": 5, "process": 1, "indices": [7], "frames": [FRAME]}


def test_every_event_type_is_listed_under_a_kind_of_its_own():
    defined = {each for each in vars(events).values() if isinstance(each, type) and events.Event in each.__bases__}
    assert set(events.EVENT_TYPES) == defined
    assert len({each.kind for each in defined}) == len(defined)


def test_events_are_read_as_they_were_written(tmp_path):
    finding = StoredFinding(cause="main-leak", severity="note", summary="é", evidence=["a"], fixes=[])
    written = [
        DeathEvent(time=1, process=1, code=-9, indices=[7], frames=[StoredFrame(**FRAME, source="get(x)")]),
        WaitsEvent(time=2, loader=0, bins=[(-300, 4)]),
        FindingsEvent(time=3, findings=[finding] * 2, subjects=["limit", ("growth", "trainer", None)]),
    ]
    writer = NodeWriter(create_node(tmp_path, ["job"], mode="run", environment={}, directory="/"))
    for event in written:
        writer.event(event)
    writer.close()
    (node,) = RunFolder(tmp_path).nodes
    assert [node.newest(type(event)) for event in written] == written


def test_an_older_event_gets_defaults_and_a_later_one_loses_its_new_fields():
    expected = DeathEvent(time=5, process=1, code=None, indices=[7], frames=[StoredFrame(**FRAME)])
    assert checked.event(DEATH) == expected
    assert checked.event(DEATH | {"added": "x" * 30_000}) == expected


@pytest.mark.parametrize(
    "change",
    [
        *({"kind": kind} for kind in ("added-later", None, [])),
        *({"time": time} for time in (0, 2**32, 10**400, float("inf"), "5", True, None)),
        *({"process": process} for process in (True, 1.0, "1", 2**63, None)),
        {"\ud800": 1},
        {"indices": [-(2**63)]},
        *({"frames": [FRAME | {"file": file}]} for file in ("x" * 20_001, "\ud800", None)),
        {"kind": "end", "status": "\ud800"},
        {"kind": "waits", "loader": 0, "bins": [[1, 2, 3]]},
    ],
)
def test_what_does_not_fit_is_dropped(change):
    assert checked.event(DEATH | change) is None


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    with files.replacing(tmp_path / "file") as file:
        file.write(b"first")
    with pytest.raises(OSError, match="full"), files.replacing(tmp_path / "file") as file:
        file.write(b"second")
        raise OSError("full")
    (kept,) = tmp_path.iterdir()
    assert kept.read_bytes() == b"first"
    assert kept.stat().st_mode & 0o777 == 0o600


def test_recording_needs_only_the_standard_library(tmp_path):
    script = (
        "import sys\n"
        "from loaderscope.store import creation, writer\n"
        "writer.NodeWriter(creation.create_node(sys.argv[1], ['job'], mode='run', environment={}, directory='/'))\n"
        "print({'msgspec', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"
