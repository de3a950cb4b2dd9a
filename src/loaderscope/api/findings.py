"""Findings as the public interface hands them out: the diagnosis's data, which a notebook can also show."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from loaderscope.diagnosis import finding
from loaderscope.store.reader import RunFolder


@dataclass(frozen=True)
class Finding(finding.Finding):
    """One thing that is wrong: its cause, its culprit, the evidence, and the fixes to try."""

    def _repr_html_(self) -> str:
        from loaderscope.ui import notebook_displays

        return notebook_displays.of_finding(self)


class Findings(list[Finding]):
    """A plain list, but for how a notebook shows it."""

    def __init__(self, folder: RunFolder, findings: Iterable[Finding]) -> None:
        super().__init__(findings)
        self._folder = folder

    def _repr_html_(self) -> str:
        from loaderscope.ui import notebook_displays

        return notebook_displays.of_findings(self._folder, self)
