"""Applying a DataLoader setting."""

from __future__ import annotations

from typing import Any

from loaderscope.census import doubts, inspection
from loaderscope.fixes.base import Change, Fix, NotApplicable, Target
from loaderscope.fixes.loaders import configure


class _Setting(Fix):
    setting: str

    def wanted(self) -> Any:
        return int(self.argument or 0)

    def current(self) -> Any:
        return getattr(self.target.loader, self.setting)

    def examine(self) -> None:
        self.target.require_workers()
        self.require_difference()

    def require_difference(self) -> None:
        if self.current() == self.wanted():
            raise NotApplicable(f"This loader already has {self.setting}={self.wanted()!r}.")

    def apply(self) -> Change:
        before = self.current()
        written = f"{self.setting}={self.wanted()!r}"
        configure(self.target.loader, **{self.setting: self.wanted()})
        return Change([f"Set {written} (it was {before!r})."], by_hand=[f"DataLoader(..., {written})"])


class Workers(_Setting):
    setting = "num_workers"

    def examine(self) -> None:
        self.require_difference()

    def apply(self) -> Change:
        change = super().apply()
        if inspection.is_a(self.target.dataset, "torch.utils.data", "IterableDataset"):
            change.left.append("This changes a stream's order, and each worker yields all of it unless it shards.")
        return change


class Prefetch(_Setting):
    setting = "prefetch_factor"


class PersistentWorkers(_Setting):
    setting = "persistent_workers"

    @classmethod
    def doubt(cls, target: Target, argument: str | None) -> str | None:
        return None if target.loader.persistent_workers else doubts.about_persistent_workers(target.roots)

    def wanted(self) -> bool:
        return True

    def apply(self) -> Change:
        change = super().apply()
        change.done.append(
            "After the first epoch, random draws differ from before, and workers do not see changes to the dataset."
        )
        return change


class StartMethod(_Setting):
    setting = "multiprocessing_context"

    @classmethod
    def doubt(cls, target: Target, argument: str | None) -> str | None:
        inherits = not target.loader.num_workers or target.start_method == "fork"
        return doubts.about_spawning(target.roots) if inherits and argument != "fork" else None

    def wanted(self) -> str | None:
        return self.argument

    def current(self) -> str | None:
        return self.target.start_method
