"""A child's end of the wire."""

from __future__ import annotations

import json
import socket
from typing import TypeVar

from loaderscope.model.trial_wire import ToChild
from loaderscope.trials.wire import Wire, address

_Expected = TypeVar("_Expected", bound=ToChild)


class SupervisorLink(Wire):
    def __init__(self, work: str) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address(work))
            super().__init__(connection.detach())

    def expect(self, kind: type[_Expected]) -> _Expected | None:
        """A child always knows what comes next. None when the supervisor has gone."""
        text = self.read()
        return None if text is None else kind(*json.loads(text)[1])
