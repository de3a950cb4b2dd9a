"""The collector's entry point. Its keeper replaces it unless it exits with 0."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from loaderscope.collector.loop import Collector
from loaderscope.collector.notes import Notes
from loaderscope.collector.recorder import Recorder
from loaderscope.store import spool as spools
from loaderscope.store.spool import Spool


def main() -> None:
    settings = json.loads(sys.argv[2])
    keeper = int(sys.argv[3])
    predecessors_code = int(sys.argv[4]) if sys.argv[4:] else None
    try:
        spool = Spool(settings["spool"])
    except FileNotFoundError:  # the recording was ended meanwhile
        return
    progress = Notes(spool.path).progress()
    recorder = Recorder(
        Path(settings["node"]), quiet=settings["quiet"], keeper=keeper, epoch=progress and progress.epoch
    )
    with recorder.attempt("recording"):
        spools.share(spool.path, os.getpid())
        collector = Collector(
            spool, recorder, settings["pid"], settings["mode"], settings["limit"], settings["starter"]
        )
        if predecessors_code is not None:
            collector.take_over(predecessors_code, progress)
        collector.run()
        spool.close(remove=True)
        return
    recorder.flush()
    sys.exit(1)
