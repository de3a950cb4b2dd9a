"""Applying trim-heap."""

from __future__ import annotations

from loaderscope.fixes import heap, in_workers
from loaderscope.fixes.base import Change, Fix, NotApplicable


class TrimHeap(Fix):
    def examine(self) -> None:
        if not heap.CAN_TRIM:
            raise NotApplicable("This Python does not use glibc, so it has no malloc_trim.")
        in_workers.require_carrier(self.target)

    def apply(self) -> Change:
        in_workers.attach(self.target, self.name, _in_worker).repeat_here(self.name, heap.trim)
        return Change(["The trainer and each worker now return freed memory, up to five times a second."])


def _in_worker(_inherited: object) -> None:
    in_workers.repeat("trim-heap", heap.trim)
