"""JSON lines over a Unix socket, between the supervisor and the processes that hold the loader."""

from __future__ import annotations

import json
import os
import select
import socket
import time
from typing import Any

Message = dict[str, Any]
_NAME = "supervisor"


def listen(work: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(os.path.join(work, _NAME))
    listener.listen()
    return listener


def is_readable(descriptor: int, seconds: float | None) -> bool:
    poller = select.poll()  # `select` fails in a job with over 1,024 descriptors
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(None if seconds is None else max(0, seconds) * 1000))


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # whatever default timeout the job has set
        self._socket = connection
        self._unread = b""
        self.closed = False

    @classmethod
    def connect(cls, work: str) -> Wire:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(os.path.join(work, _NAME))
        return cls(connection)

    def send(self, kind: str, **fields: Any) -> None:
        try:
            self._socket.sendall(json.dumps({"kind": kind, **fields}).encode() + b"\n", socket.MSG_NOSIGNAL)
        except ConnectionError:
            return  # `receive` notices, once it has read what the other side had left to say

    def receive(self, seconds: float | None = None) -> Message | None:
        """None when nothing came in time, or the other side has gone."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while b"\n" not in self._unread:
            if self.closed or not is_readable(self._socket.fileno(), deadline and deadline - time.monotonic()):
                return None
            try:
                data = self._socket.recv(2**16)
            except ConnectionError:
                data = b""
            self._unread = self._unread + data
            self.closed = not data
        line, _, self._unread = self._unread.partition(b"\n")
        message: Message = json.loads(line)
        return message

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self.closed = True
        self._socket.close()
