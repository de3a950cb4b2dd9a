"""Distributed jobs on this machine alone, and asking a run for a flamegraph or a trial as a user would."""

import json
import socket
import sys

from support.jobs import cli

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

# For a script whose ranks stop together: one that left early would fail the others' next collective.
LOCKSTEP = """
import torch.distributed as dist


def in_lockstep(loader, pause=0.02):
    while True:
        for batch in loader:
            time.sleep(pause)
            stop = torch.tensor(float(os.path.exists(os.path.join(os.path.dirname(__file__), "stop"))))
            dist.all_reduce(stop)
            if stop:
                return
            yield batch

"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(port, *options, script="train.py"):
    meeting = ["--master-addr", "127.0.0.1", "--master-port", port]
    return [sys.executable, "-m", "torch.distributed.run", *meeting, *options, script]


def answer(*arguments):
    """The JSON that a command prints."""
    result = cli(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def trainers(run):
    """The live trainers by rank, each with its node."""
    everyone = [(node, process) for node in run.nodes for process in node.processes.values()]
    return {each.rank: (node, each) for node, each in everyone if each.role == "trainer" and each.ended is None}
