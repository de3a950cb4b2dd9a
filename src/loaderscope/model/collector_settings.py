"""What whoever starts a recording tells the collector, as JSON on its command line."""

from typing import NamedTuple

from loaderscope.model.events import Mode


class CollectorSettings(NamedTuple):
    spool: str
    node: str
    pid: int
    """The job's."""
    mode: Mode
    limit: int | None
    quiet: bool
    starter: int
    """The pid of whoever started the recording."""
