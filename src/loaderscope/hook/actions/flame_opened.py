"""The collector has opened a capture's files, so the process may close them."""

from __future__ import annotations

from typing import Any

from loaderscope.hook.actions import flame


def answer(name: str) -> dict[str, Any]:
    flame.opened.add(name)
    return {"noted": True}
