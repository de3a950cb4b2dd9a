"""Stored captures: what they are said to mean, and what happens when they are garbled or come from a stranger."""

import json
import os
import subprocess

import pytest

from loaderscope.captures import captures, explanation, layout
from loaderscope.captures.captures import Capture
from loaderscope.linux import programs
from loaderscope.model.captures import CaptureInfo, CaptureSummary
from loaderscope.model.entries import Program
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.words import MIB
from loaderscope.render import flamegraph
from loaderscope.store import checked
from loaderscope.store.reader import RunFolder

from support.captures import HOSTILE, NAME, about, stored_run, summary


def explain(about, stacks, *, is_worker):
    stored = (checked.convert(about, CaptureInfo), checked.convert(stacks, CaptureSummary))
    return explanation.explain(*stored, is_worker=is_worker)


@pytest.mark.parametrize(
    ("held", "moved", "verdict", "reason"),
    [
        (0, {"private": 40}, "The growth is not allocation", "copy-on-write"),
        (
            0,
            {"private": 40, "anonymous": 40, "malloc_free": 38},
            "The growth is not allocation",
            "free heap rose by 38",
        ),
        (
            0,
            {"private": 40, "anonymous": 40, "arrow_pool": 40},
            "The flamegraph misses most",
            "Arrow's pool grew by 40",
        ),
        (0, {"private": 40, "anonymous": 40, "python_blocks": 1}, "The flamegraph misses most", "small Python objects"),
        (
            0,
            {"private": 40, "anonymous": 40},
            "The flamegraph misses most",
            "Nothing measured accounts for the other 40",
        ),
        (20, {"private": 40, "anonymous": 20}, "The flamegraph explains only part", "20 MiB of pages inherited"),
        (0, {}, "The worker did not grow", "That does not mean all is well"),
        (0, {"cache": 300}, "The worker did not grow", "mapped files rose by 300 MiB"),
        (90, {"private": 40, "anonymous": 40}, "Allocation explains the growth", "More is held than was gained"),
    ],
)
def test_a_difference_between_held_and_grown_is_explained_by_what_was_measured(held, moved, verdict, reason):
    explained = explain(about(**moved), summary(held * MIB), is_worker=True)
    assert explained.summary.startswith(verdict)
    assert reason in " ".join(explained.evidence)


def test_pages_that_workers_copied_are_not_the_trainers_growth():
    assert explain(about(private=40), summary(0), is_worker=False).growth == 0


def test_growth_that_was_not_measured_is_not_zero():
    explained = explain(about() | {"samples": []}, summary(0), is_worker=True)
    assert explained.growth is None and "could not be measured" in explained.summary


def test_a_killed_worker_is_compared_over_the_seconds_that_were_measured():
    stacks = summary(90 * MIB) | {"curve": [{"seconds": at, "heap": 8 * at * MIB, "rss": 0} for at in range(9)]}
    explained = explain(about(private=40) | {"ended": "killed"}, stacks, is_worker=True)
    assert "saw 40 MiB" in explained.summary
    assert "when 90 MiB was held" in " ".join(explained.evidence)


def test_an_empty_page_says_that_it_proves_nothing(tmp_path):
    node = stored_run(tmp_path / "run", about(), summary(0))
    assert "That does not mean all is well" in flamegraph.standalone(Capture(node, NAME))


def test_a_page_holds_no_markup_of_the_runs_and_reads_no_file_that_it_names(tmp_path):
    outside = tmp_path / "private.py"
    outside.write_text("the password is swordfish\n")
    stacks = summary(MIB, function=HOSTILE, file=str(outside), source="")
    node = stored_run(tmp_path / "run", about(), stacks)
    (node.path / layout.CAPTURES / NAME / layout.PAGE_FILE).write_text(HOSTILE)
    capture = Capture(node, NAME)
    for page in (flamegraph.standalone(capture), flamegraph.embedded(capture, "peak")):
        assert HOSTILE not in page and "swordfish" not in page
    assert len(flamegraph.embedded(capture, "held")) < len(flamegraph.standalone(capture)) / 3


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        (layout.STACKS_FILE, lambda text: text[: len(text) // 2]),
        (layout.STACKS_FILE, lambda text: text.replace('"frames": [0]', '"frames": [7]')),
        (layout.STACKS_FILE, lambda text: text.replace('"frame": 0', '"frame": -1')),
        (layout.STACKS_FILE, lambda text: text.replace('"pymalloc"', json.dumps(HOSTILE))),
        (layout.STACKS_FILE, lambda text: text.replace('"line": 1', '"line": "<b>"')),
        (layout.ABOUT_FILE, lambda text: "[]"),
        (layout.ABOUT_FILE, lambda text: text.replace('"process": 0', '"process": 9')),
        (layout.ABOUT_FILE, lambda text: text.replace('"seconds": 5,', '"seconds": 1e18,')),
    ],
)
def test_a_garbled_capture_gives_a_clear_error(tmp_path, file, damage):
    node = stored_run(tmp_path / "run", about(), summary(MIB))
    path = node.path / layout.CAPTURES / NAME / file
    path.write_text(damage(path.read_text()))
    with pytest.raises(LoaderscopeError, match="is damaged"):
        Capture(node, NAME)


def test_links_out_of_the_run_are_not_followed(tmp_path):
    node = stored_run(tmp_path / "run", about(), summary(MIB))
    folder = node.path / layout.CAPTURES / NAME
    (tmp_path / "private").write_text("swordfish")
    (folder / layout.MEMRAY_FILE).symlink_to(tmp_path / "private")
    with pytest.raises(LoaderscopeError, match="memray's file is not in"):
        Capture(node, NAME).memray_file()
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    with pytest.raises(LoaderscopeError):
        Capture(node, NAME)


def test_an_event_that_names_no_capture_is_not_listed(tmp_path):
    node = stored_run(tmp_path / "run", about(), summary(MIB))
    with open(node.path / "events.jsonl", "a") as events:
        for fields in ({"capture": "../..", "process": 0}, {"capture": NAME, "process": 5}, {"capture": None}):
            print(json.dumps({"kind": "capture", "time": 1e9, "seconds": 1} | fields), file=events)
    assert [each.name for each in captures.listed(RunFolder(tmp_path / "run"))] == [NAME]


def test_a_file_that_memray_cannot_read_gives_a_clear_error_and_is_not_kept_unmasked(tmp_path):
    node = stored_run(tmp_path / "run", about(), summary(MIB))
    (tmp_path / "garbage").write_bytes(b"not memray's" * 100)
    descriptor = os.open(tmp_path / "garbage", os.O_RDONLY)
    settings = {"folder": str(node.path / layout.CAPTURES / NAME), "descriptors": [descriptor] * 2, "directory": "/"}
    subprocess.run(programs.command(Program.CAPTURE_SAVER, json.dumps(settings)), pass_fds=[descriptor], check=True)
    os.close(descriptor)
    assert not (node.path / layout.CAPTURES / NAME / layout.MEMRAY_FILE).exists()
    with pytest.raises(LoaderscopeError, match="has no summary: memray could not read it"):
        Capture(node, NAME)
