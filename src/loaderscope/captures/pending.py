"""One capture, as whoever asked for it follows it. It never blocks, so that a page can poll it."""

from __future__ import annotations

import contextlib
import time

from loaderscope.captures import captures, layout
from loaderscope.captures.captures import Capture
from loaderscope.captures.naming import name_of
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.probes import CancelCapture, Cancelled
from loaderscope.model.requests import CaptureReply, TakeCapture
from loaderscope.store import requests
from loaderscope.store.reader import NodeFolder, ProcessInfo

_SLACK = 30.0
_ORPHAN_PATIENCE = 30.0


class ProcessGone(LoaderscopeError):
    """The process ended before the capture began. Its successor may do."""


class PendingCapture:
    def __init__(
        self,
        node: NodeFolder,
        process: ProcessInfo,
        seconds: float,
        *,
        native: bool = False,
        python_allocators: bool = False,
    ) -> None:
        layout.check_seconds(seconds)
        self.node = node
        self.process = process
        self.seconds = seconds
        self.name = layout.new_name()
        request = TakeCapture(name=self.name, seconds=seconds, native=native, python_allocators=python_allocators)
        self._ticket: requests.Ticket[CaptureReply] | None = requests.post(node, request, process)
        self._deadline = time.monotonic() + layout.START_PATIENCE + seconds + layout.SUMMARY_PATIENCE + _SLACK
        self._began: float | None = None
        self._cancellation: requests.Ticket[Cancelled] | None = None

    @property
    def progress(self) -> tuple[str, float]:
        """What is happening, and the share of the capture's time that has passed."""
        if self._began is None:
            return f"Starting memray in {name_of(self.process)}", 0.0
        share = min(1.0, (time.monotonic() - self._began) / self.seconds)
        if self.is_cancellable:
            return f"Capturing {name_of(self.process)}", share
        return "Reading the capture", share

    @property
    def is_cancellable(self) -> bool:
        return self._cancellation is None and (self._began is None or time.monotonic() < self._began + self.seconds)

    def cancel(self) -> None:
        """`poll` then gives what was recorded so far."""
        if self._cancellation is None:
            with contextlib.suppress(LoaderscopeError):  # the job has ended, and the capture with it
                self._cancellation = requests.post(self.node, CancelCapture(self.name), self.process)

    def poll(self) -> Capture | None:
        """The capture, once it is saved."""
        self.node.refresh()
        if self._began is None and captures.has(self.node, self.name, layout.ABOUT_FILE):
            self._began = time.monotonic()
        if self._ticket is not None:
            self._take_reply(self._ticket)
        if self._ticket is None and captures.has(self.node, self.name, layout.STACKS_FILE):
            if self._cancellation is not None:
                with contextlib.suppress(LoaderscopeError):
                    self._cancellation.wait(0)
            return Capture(self.node, self.name)
        if time.monotonic() > self._deadline:
            raise LoaderscopeError(
                f"The capture did not arrive from {self.node.host}. Its disk may be full; `loaderscope report` shows."
            )
        return None

    def _take_reply(self, ticket: requests.Ticket[CaptureReply]) -> None:
        has_ended = self.node.status != "running"
        if not has_ended and not ticket.is_answered():
            return
        self._ticket = None
        if has_ended:  # the process that saves the capture may outlive the job
            self._deadline = time.monotonic() + _ORPHAN_PATIENCE
        try:
            gone = ticket.wait(0).gone
        except LoaderscopeError:
            self.node.refresh()
            if self.node.processes[self.process.key].ended is None or self._began is not None:
                raise
            gone = True
        if gone:
            raise ProcessGone(
                f"{name_of(self.process).capitalize()} ended before the capture began. Try again while it runs."
            )
