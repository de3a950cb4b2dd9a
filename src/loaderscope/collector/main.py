"""The collector's entry point. Its keeper replaces it unless it exits with 0."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from loaderscope.collector.loop import Collector
from loaderscope.collector.notes import Notes
from loaderscope.collector.recorder import Recorder
from loaderscope.model.collector_settings import CollectorSettings
from loaderscope.model.entries import Program
from loaderscope.store import log
from loaderscope.store import spool as spools
from loaderscope.store.spool import Spool


def main(described: str, keeper: str, predecessors_code: str | None = None) -> None:
    settings = CollectorSettings(*json.loads(described))
    try:
        spool = Spool(settings.spool)
    except FileNotFoundError:  # the recording was ended meanwhile
        return
    log.start(Path(settings.node), Program.COLLECTOR)
    progress = Notes(spool.path).progress()
    recorder = Recorder(
        Path(settings.node), quiet=settings.quiet, keeper=int(keeper), epoch=progress and progress.epoch
    )
    with recorder.attempt("recording"):
        spools.share(spool.path, os.getpid())
        collector = Collector(spool, recorder, settings.pid, settings.mode, settings.limit, settings.starter)
        if predecessors_code is not None:
            log.note(f"replacing a collector that ended with {predecessors_code}")
            collector.take_over(int(predecessors_code), progress)
        collector.run()
        log.note("ended")
        spool.close(remove=True)
        return
    recorder.flush()
    sys.exit(1)
