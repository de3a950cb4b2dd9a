"""The collector's own decoder takes and refuses what msgspec does, for every message and reply."""

import importlib
import json
import typing

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaderscope.collector.decoding import Received
from loaderscope.model import actions, entries, spool

REPLIES = [typing.get_type_hints(importlib.import_module(each.value).answer)["return"] for each in entries.Action]


@pytest.mark.parametrize("record", [*spool.MESSAGES.values(), *REPLIES, actions.Failure])
@settings(max_examples=5)
@given(data=st.data())
def test_every_kind_is_read_as_msgspec_reads_it(record, data):
    text = spool.encode(data.draw(st.from_type(record)), at=1)
    received = Received.parse(text)
    expected = msgspec.convert(json.loads(received.fields), record, str_keys=True)
    assert repr(received.read_as(record)) == repr(expected)


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        (spool.EpochStopped, [True]),
        (spool.EpochStopped, [None]),
        (spool.EpochStopped, [1, 2]),
        (spool.EpochStopped, {"loader": "one"}),
        (spool.WorkersStarted, [0, ["7"]]),
        (spool.Exits, [{"pid": 0}]),
    ],
)
def test_what_does_not_fit_is_refused(record, fields):
    received = Received(spool.Heading(spool.kind_of(record), 1.0, None), json.dumps(fields).encode())
    with pytest.raises(ValueError, match=r"Expected|shorter|invalid"):
        received.message()
