"""Ending a capture early. What it has recorded is kept."""

from __future__ import annotations

from typing import Any

from loaderscope.hook.actions import flame


def answer(name: str) -> dict[str, Any]:
    flame.cancelled.add(name)
    return {"cancelled": True}
