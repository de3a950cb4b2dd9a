"""Ending a capture early. What it has recorded is kept."""

from __future__ import annotations

from loaderscope.hook.actions import flame
from loaderscope.model.probes import CancelCapture, Cancelled


def answer(request: CancelCapture) -> Cancelled:
    flame.cancelled.add(request.name)
    return Cancelled()
