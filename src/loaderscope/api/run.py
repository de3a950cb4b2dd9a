"""The public `Run`: a thin front over the run folder. Whatever is heavy is imported by the method that needs it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from loaderscope.api.findings import Finding, Findings
from loaderscope.model import words
from loaderscope.model.errors import LoaderscopeError
from loaderscope.store import home
from loaderscope.store.reader import RunFolder

if TYPE_CHECKING:
    import pandas as pd
    from bokeh.plotting import figure

    from loaderscope.captures.api import Flame
    from loaderscope.captures.stacks import Stacks


class Run:
    """A recorded job, live or ended. Get one from `watch()` or `open_run()`."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def memory(self) -> pd.DataFrame:
        """A row for each sample of each process."""
        from loaderscope.store import frames

        return frames.memory(self._folder)

    @property
    def totals(self) -> pd.DataFrame:
        """A row for each sample of each node: what the whole job needs, against its limit."""
        from loaderscope.store import frames

        return frames.totals(self._folder)

    @property
    def batches(self) -> pd.DataFrame:
        """A row for each batch."""
        from loaderscope.store import frames

        return frames.batches(self._folder)

    @property
    def gpu(self) -> pd.DataFrame:
        """A row for each sample of each of the job's GPUs. Empty without one."""
        from loaderscope.store import frames

        return frames.gpu(self._folder)

    def findings(self) -> list[Finding]:
        """What is wrong, the root cause first."""
        from loaderscope.diagnosis.review import findings_of

        self._folder.refresh()
        return Findings(self._folder, (Finding(**vars(each)) for each in findings_of(self._folder)))

    def show(self) -> None:
        """The live page: in the cell's output in a notebook, and otherwise in a browser. It does not block."""
        from loaderscope.ui import notebook

        notebook.show(self._folder)

    def flame(
        self,
        worker: int | None = 0,
        seconds: float = 5,
        *,
        loader: int | None = None,
        rank: int | None = None,
        native: bool = False,
        python_allocators: bool = False,
    ) -> Flame:
        """Capture a live worker's allocations with memray, or the trainer's for `worker=None`."""
        from loaderscope.captures.api import flame

        return flame(
            self._folder, worker, seconds, loader=loader, rank=rank, native=native, python_allocators=python_allocators
        )

    def stacks(self) -> Stacks:
        """What the trainer and every worker are doing now."""
        from loaderscope.captures.stacks import stacks

        return stacks(self._folder)

    def figures(self) -> dict[str, figure]:
        """The page's plots as Bokeh figures, by name."""
        from loaderscope.render.figures import figures

        return figures(self._folder)

    def stop(self) -> None:
        """Stop watching. It does nothing to a run that this process did not start."""
        from loaderscope.launcher import watching

        watching.stop(self.path)

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        self._folder.refresh()
        return f"<Run {words.printable(self._folder.name)}: {self._folder.status}>"

    def _repr_html_(self) -> str:
        from loaderscope.ui import notebook_displays

        return notebook_displays.of_run(self._folder)


class _NoFolder(RunFolder):
    """Has no nodes, so every table of it is empty."""

    def __init__(self) -> None:
        self.path = Path(os.devnull)
        self.name = "unwatched"
        self._nodes = {}

    def refresh(self) -> None:
        pass


class _NoFindings(Findings):
    def __init__(self, shown: str) -> None:
        self._shown = shown

    def _repr_html_(self) -> str:
        return self._shown


class UnwatchedRun(Run):
    """What `watch()` gives when nothing can be recorded. It is empty, so that the script goes on."""

    def __init__(self, why: str) -> None:
        super().__init__(_NoFolder())
        self._why = why

    def findings(self) -> list[Finding]:
        return _NoFindings(self._repr_html_())

    def show(self) -> None:
        """The warning has said why there is no page."""

    def flame(self, *arguments: object, **options: object) -> NoReturn:
        raise LoaderscopeError(self._why)

    def stacks(self) -> Stacks:
        from loaderscope.captures.stacks import Stacks

        return Stacks((), ())

    def figures(self) -> dict[str, figure]:
        return {}

    def __repr__(self) -> str:
        return f"<Run: {words.printable(self._why)}>"

    def _repr_html_(self) -> str:
        from loaderscope.ui import notebook_displays

        return notebook_displays.plain(words.printable(self._why))


def watch(out: str | os.PathLike[str] | None = None, memory_limit: str | int | None = None) -> Run:
    """Watch every DataLoader from now on. Called again, or under `loaderscope run`, it gives the run under way."""
    from loaderscope.launcher import watching

    limit = None if memory_limit is None else words.parse_size(memory_limit)
    started = watching.start(out, limit)
    return Run(RunFolder(started)) if isinstance(started, Path) else UnwatchedRun(started.why)


def open_run(path: str | os.PathLike[str] | None = None) -> Run:
    """Open the newest attempt in a run folder, a listed run by name, or the newest run."""
    return Run(RunFolder(None if path is None else home.newest_attempt(os.fspath(path))))
