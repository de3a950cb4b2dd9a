"""What the hook's lower modules call in its upper ones. `patches` fills it in, so that imports run one way."""

from __future__ import annotations

from collections.abc import Callable

answer: Callable[[bytes], None]
"""Takes a line of the request pipe."""
install: Callable[[str], None]
"""Takes the spool to report to. A trial's fork leaves the job's run, and records each pass as a run of its own."""
uninstall: Callable[[], None]
