"""Each built-in job really has its fault. The demo's own test covers the default, and the hang."""

import signal
import sys

import pytest

from loaderscope import examples

from support.jobs import PATIENCE, Job

pytestmark = pytest.mark.job


@pytest.mark.parametrize("name", ["leak", "shared-handle", "page-cache", "stream-buffer", "slow-input"])
def test_an_example_gets_its_finding(tmp_path, name):
    with Job(tmp_path, command=[sys.executable, examples.script(name)]) as job:
        finding = job.finding(examples.CATALOGUE[name].cause)
        assert (finding.severity == "note") == (name == "page-cache")
        job.launcher.send_signal(signal.SIGINT)  # so that it removes its data
        job.launcher.wait(PATIENCE)


def test_every_example_is_listed():
    files = {path for path in examples.script(examples.DEFAULT).parent.glob("[!_]*.py")}
    assert files == set(map(examples.script, examples.CATALOGUE))
