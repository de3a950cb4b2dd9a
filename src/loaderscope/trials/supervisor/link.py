"""The supervisor's end of the wire."""

from __future__ import annotations

import json
import os
import queue
import socket
import threading
import typing

import msgspec

from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.trial_wire import FromChild
from loaderscope.trials.wire import Wire, address

_KINDS: dict[str, type[FromChild]] = {kind.__name__: kind for kind in typing.get_args(FromChild)}


def listen(work: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address(work))
    listener.listen()
    return listener


class ChildLink(Wire):
    """A thread reads, since a child may stop in mid-message, and must still be held to its limits meanwhile."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(os.dup(connection.fileno()))
        self._socket = connection
        self.closed = False
        self._arrived: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read_all, daemon=True)
        self._reader.start()

    def _read_all(self) -> None:
        for text in iter(self.read, None):
            self._arrived.put(text)
        self._arrived.put(None)

    def receive(self, seconds: float) -> FromChild | None:
        """None when nothing came in time, or the child has gone."""
        try:
            text = None if self.closed else self._arrived.get(timeout=max(0, seconds))
        except queue.Empty:
            return None
        self.closed = text is None
        return None if text is None else _checked(text)

    def close(self) -> None:
        self.closed = True
        self._socket.shutdown(socket.SHUT_RDWR)  # wakes the thread
        self._reader.join()
        self._socket.close()
        super().close()


def _checked(text: bytes) -> FromChild:
    try:
        name, fields = json.loads(text)  # msgspec's own parser refuses a path that is not UTF-8
        return msgspec.convert(fields, _KINDS[name])
    except (msgspec.ValidationError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise LoaderscopeError(
            "The trial's process sent a damaged message. Check that the dataset writes only to files that it opened."
        ) from error
