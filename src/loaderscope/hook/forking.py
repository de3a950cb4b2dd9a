"""A trial's snapshot, taken by the hook itself."""

from __future__ import annotations

import signal
from collections.abc import Callable
from typing import NoReturn

from loaderscope.hook import wiring
from loaderscope.trials.child import snapshot
from loaderscope.trials.child.isolation import HookSwitch


def take(loader: object, work: str, framework: str | None) -> Callable[[], None]:
    """The caller must call what is returned, from any thread, to collect the fork."""
    return snapshot.take(loader, work, framework, HookSwitch(install=wiring.install, uninstall=wiring.uninstall))


def stand_still() -> NoReturn:
    """Until the supervisor ends this process. Its temporary files and helper processes stay for the trial."""
    while True:
        signal.pause()
