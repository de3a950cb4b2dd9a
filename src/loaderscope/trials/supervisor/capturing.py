"""A memray capture of a variant from its first batch to its last, saved in its small run."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path

from loaderscope.captures import targets
from loaderscope.captures.pending import PendingCapture
from loaderscope.model.errors import LoaderscopeError
from loaderscope.store.reader import RunFolder

_START_SECONDS = 10.0
_LONGEST_SECONDS = 300.0


class Capturing:
    def __init__(self, run: Path, workers: int) -> None:
        self._capture: PendingCapture | None = None
        self._problem: str | None = None
        folder = RunFolder(run)
        deadline = time.monotonic() + _START_SECONDS
        while self._capture is None and time.monotonic() < deadline:
            try:
                self._capture = PendingCapture(
                    *targets.chosen(folder, 0 if workers else None, None, None), _LONGEST_SECONDS
                )
            except LoaderscopeError as error:  # the collector has yet to record the process
                self._problem = str(error)
                time.sleep(0.1)

    def finish(self, tick: Callable[[], None]) -> str | None:
        """Returns why there is no capture, if there is none."""
        if self._capture is None:
            return self._problem
        self._capture.cancel()
        try:
            while self._capture.poll() is None:
                tick()
                time.sleep(0.05)
        except LoaderscopeError as error:
            return str(error)
        return None
