"""A trial's snapshot of a process that may be running without the hook."""

from __future__ import annotations

from collections.abc import Callable

from loaderscope.trials.child import snapshot
from loaderscope.trials.child.isolation import HookSwitch


def take(loader: object, work: str) -> Callable[[], None]:
    """The caller must call what is returned, from any thread, to collect the fork."""
    return snapshot.take(loader, work, None, HookSwitch(install=_install, uninstall=_uninstall))


def _install(spool: str) -> None:
    from loaderscope.hook import patches  # only in the fork: `trial()` leaves an unwatched process without the hook

    patches.install(spool)


def _uninstall() -> None:
    from loaderscope.hook import patches

    patches.uninstall()
