"""Our own lines on the job's standard error, which may be closed, full, broken or never read."""

from __future__ import annotations

import select
import sys
from typing import TextIO

from loaderscope.linux.interruptions import suppress
from loaderscope.linux.unpatched import posix
from loaderscope.model.words import printable

_PATIENCE_MILLISECONDS = 1000


def say(text: str) -> None:
    """A line that cannot be written is dropped."""
    stream: TextIO | None = sys.stderr
    is_replaced = sys.stderr is not sys.__stderr__
    line = f"loaderscope: {printable(text)}\n"
    if stream is None:
        return
    with suppress(OSError, ValueError):
        if is_replaced:
            stream.write(line)
            stream.flush()
        elif _takes_a_line(stream.fileno()):
            # Past the buffer: what is left in there at the end turns Python's exit code into 120.
            posix.write(stream.fileno(), line.encode(stream.encoding, "replace")[: select.PIPE_BUF])


def _takes_a_line(descriptor: int) -> bool:
    """Neither a wait nor a SIGPIPE would follow."""
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)
    return poller.poll(_PATIENCE_MILLISECONDS) == [(descriptor, select.POLLOUT)]
