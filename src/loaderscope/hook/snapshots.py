"""Taking a trial's snapshot of this process, which is told here how to turn the hook off and on."""

from __future__ import annotations

import signal
from collections.abc import Callable
from typing import NoReturn

from loaderscope.trials.child import snapshot
from loaderscope.trials.child.isolation import HookSwitch


def take(loader: object, work: str, framework: str | None = None) -> Callable[[], None]:
    """The caller must call what is returned, from any thread, to collect the fork."""
    return snapshot.take(loader, work, framework, HookSwitch(install=_install, uninstall=_uninstall))


def hand_over(loader: object, work: str, framework: str | None = None) -> NoReturn:
    take(loader, work, framework)()
    stand_still()


def stand_still() -> NoReturn:
    """Until the supervisor ends this process. Its temporary files and helper processes stay for the trial."""
    while True:
        signal.pause()


def _install(spool: str) -> None:
    from loaderscope.hook import patches  # only in the fork: `trial()` leaves an unwatched process without the hook

    patches.install(spool)


def _uninstall() -> None:
    from loaderscope.hook import patches

    patches.uninstall()
