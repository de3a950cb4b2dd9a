"""A Unix socket between the supervisor and a child. A message is the JSON of its type's name and its fields.

It is never a pickle: the child may be another Python, and what it sends comes from inside the sandbox.
"""

from __future__ import annotations

import json
import os
import select
import signal
from multiprocessing.connection import Connection

from loaderscope.model.trial_wire import FromChild, ToChild

_MOST_BYTES = 2**28


def address(work: str) -> str:
    return os.path.join(work, "supervisor")


def is_readable(descriptor: int, seconds: float | None) -> bool:
    poller = select.poll()  # `select` fails in a job with over 1,024 descriptors
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(None if seconds is None else max(0, seconds) * 1000))


class Wire:
    """Either end. It takes over the descriptor."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, True)  # whatever default timeout the job has set
        self._connection = Connection(descriptor)
        self.descriptor = descriptor

    def send(self, message: ToChild | FromChild) -> None:
        """If the other side has gone, `read` notices, once it has given what that side had left to say."""
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # the job may have made it deadly
        try:
            self._connection.send_bytes(json.dumps([type(message).__name__, message]).encode())
        except ConnectionError:
            signal.sigtimedwait([signal.SIGPIPE], 0)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def read(self) -> bytes | None:
        """Waits for a whole message. None when the other side has gone."""
        try:
            return self._connection.recv_bytes(_MOST_BYTES)
        except (EOFError, OSError):
            return None

    def close(self) -> None:
        self._connection.close()
