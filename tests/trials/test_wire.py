"""The wire holds up in a job with odd settings, and against a child that stops or sends nonsense."""

import importlib.util
import os
import pickle
import socket
import struct
import subprocess
import sys

import pytest

from loaderscope.model.entries import TrialModule
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.trial_wire import Batch, Order, PassDone, Progress
from loaderscope.trials.supervisor import link

ODD_JOB = """
import os, resource, signal, socket, sys
from loaderscope.model.trial_wire import Batch, Order, PassDone, Progress
from loaderscope.trials.child.link import SupervisorLink
from loaderscope.trials.wire import is_readable

signal.signal(signal.SIGPIPE, signal.SIG_DFL)
socket.setdefaulttimeout(0.001)
most = min(1100, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
taken = [os.dup(2) for _ in range(most - 50)]
link = SupervisorLink(sys.argv[1])
assert is_readable(link.descriptor, 60)
order = link.expect(Order)
link.send(Progress([Batch(0, 0.5, [None, 2**31])] * order.batches, 1, order.fixes))
assert link.expect(Order) is None
link.send(PassDone())
assert signal.SIGPIPE not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
"""


def framed(text):
    return struct.pack("!i", len(text)) + text


@pytest.fixture
def ends():
    ours, child = socket.socketpair()
    supervisor = link.ChildLink(ours)
    with child:
        yield supervisor, child
        supervisor.close()


def test_a_jobs_timeout_signal_and_many_descriptors_do_not_break_it(tmp_path_factory):
    work = str(tmp_path_factory.mktemp("w"))
    names = [os.fsdecode(b"/data/\xff.zip")]
    with link.listen(work) as listener, subprocess.Popen([sys.executable, "-c", ODD_JOB, work]) as child:
        listener.settimeout(60)
        supervisor = link.ChildLink(listener.accept()[0])
        supervisor.send(Order(fixes=names, batches=50_000, seconds=1))
        message = supervisor.receive(60)
        supervisor.close()
    assert message == Progress([Batch(0, 0.5, [None, 2**31])] * 50_000, 1, names)
    assert child.returncode == 0


def test_a_child_that_stops_in_mid_message_holds_nothing_up(ends):
    supervisor, child = ends
    message = framed(b'["PassDone", []]')
    child.sendall(message[:9])
    assert supervisor.receive(0.05) is None and not supervisor.closed
    child.sendall(message[9:] + message[:9])
    assert isinstance(supervisor.receive(60), PassDone)
    child.close()
    assert supervisor.receive(60) is None and supervisor.closed


@pytest.mark.parametrize("text", [pickle.dumps(PassDone()), b'["PassForked", ["1"]]', b'["GoOn", []]', b"1", b""])
def test_only_a_childs_messages_are_taken(ends, text):
    supervisor, child = ends
    child.sendall(framed(text))
    with pytest.raises(LoaderscopeError, match="damaged message"):
        supervisor.receive(60)


@pytest.mark.parametrize("module", TrialModule)
def test_the_modules_named_by_string_exist(module):
    assert importlib.util.find_spec(module.value)
