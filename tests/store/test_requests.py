"""A reader and the collector agree on each request and reply that passes through the run folder."""

import importlib
import json
import typing

import pytest

from loaderscope.model import actions, entries, requests
from loaderscope.model.decoding import decode
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.probes import Frame, TakeSnapshot
from loaderscope.model.trial_plan import Plan
from loaderscope.store.requests import REPLIES, Ticket
from loaderscope.trials import folder

from support.captures import about, stored_run, summary

STACK = requests.ProcessStack(
    pid=7,
    rank=0,
    role="worker",
    worker=1,
    loader=0,
    missing=None,
    frames=[Frame(function="load", file="train.py", line=3, user=True, source="pass")],
    indices=[4],
    fetching_seconds=0.5,
)


def received(tmp_path, text, reply):
    node = stored_run(tmp_path / "run", about(), summary(0))
    (node.path / REPLIES).mkdir(exist_ok=True)
    (node.path / REPLIES / "1.json").write_text(text)
    return Ticket(node, "1.json", reply).wait(0)


@pytest.mark.parametrize("action", entries.HANDLERS)
def test_a_handler_takes_its_request_and_gives_that_requests_reply(action):
    hints = typing.get_type_hints(importlib.import_module(entries.HANDLERS[action]).handle)
    assert hints["request"] is requests.BY_ACTION[action]
    assert typing.get_args(hints["return"])[-1] is hints["request"].reply


@pytest.mark.parametrize(
    "sent",
    [
        TakeSnapshot(loader=1, work="/tmp/work"),
        requests.ReadStacks(),
        requests.StartTrial(name="1", plan=Plan(variants=[["workers=2"]], requester=folder.myself())),
    ],
)
def test_the_collector_reads_the_request_that_was_sent(sent):
    stored = json.loads(json.dumps(requests.as_json(sent, process=3)))
    assert stored["process"] == 3
    assert decode(stored["arguments"], requests.BY_ACTION[stored["action"]]) == sent


@pytest.mark.parametrize(
    "reply", [requests.NodeStacks([STACK]), actions.Census(holders=[], stages=[], files={7: "a.file"}, numbers={})]
)
def test_a_reader_gets_the_reply_that_was_sent(tmp_path, reply):
    assert received(tmp_path, json.dumps(actions.as_json(reply)), type(reply)) == reply


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [
        ('"line": 3', '"line": "3"'),
        ('"pid": 7,', ""),
        ('"pass"', '"\\ud800"'),
        ("[4]", "{}"),
        ('"worker",', "{},"),
        ("}]}", ""),
    ],
)
def test_a_reply_that_does_not_fit_its_type_gives_a_clear_error(tmp_path, sound, damaged):
    text = json.dumps(actions.as_json(requests.NodeStacks([STACK])))
    with pytest.raises(LoaderscopeError, match="is damaged"):
        received(tmp_path, text.replace(sound, damaged), requests.NodeStacks)
