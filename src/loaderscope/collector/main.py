"""The collector's entry point."""

from __future__ import annotations

import json
import os
import signal
import sys
from pathlib import Path

from loaderscope.collector import spool as spools
from loaderscope.collector.spool import Spool

# A scheduler sends these to every process of a job. The collector stays to record what they did.
_OUTLIVED = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


def main() -> None:
    for number in _OUTLIVED:
        signal.signal(number, signal.SIG_IGN)
    settings = json.loads(sys.argv[2])
    spool = Spool(settings["spool"])
    if settings["mode"] == "watch" and (child := os.fork()):
        spools.claim(spool.path, child)
        os._exit(0)
    try:
        from loaderscope.collector.loop import Collector
        from loaderscope.collector.recorder import Recorder

        recorder = Recorder(Path(settings["node"]), quiet=settings["quiet"])
        Collector(spool, recorder, settings["pid"], settings["mode"], settings["limit"], settings["starter"]).run()
    finally:
        spool.close(remove=True)
