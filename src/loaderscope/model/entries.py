"""Every module of ours that is named by a string, where the import linter cannot see it. A test imports each."""

from __future__ import annotations

import enum


class Program(enum.Enum):
    """A process's entry module. Its `main` takes the process's arguments."""

    KEEPER = "loaderscope.launcher.keeper"
    COLLECTOR = "loaderscope.collector.main"
    CAPTURE_SAVER = "loaderscope.captures.saving"
    PAGE_SERVER = "loaderscope.ui.server_process"
    SUPERVISOR = "loaderscope.trials.supervisor.main"
    CONFINEMENT = "loaderscope.trials.child.confinement"
    FACTORY = "loaderscope.hook.factory"


class TrialModule(enum.Enum):
    """A module of a trial that brings torch with it."""

    SNAPSHOTS = "loaderscope.hook.snapshots"
    """The hook imports it when a trial asks."""
    READING = "loaderscope.trials.child.reading"
    """The supervisor looks for its file in a stack."""
