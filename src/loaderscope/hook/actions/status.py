"""Which loaders the loop is waiting on, and how their workers ended."""

from __future__ import annotations

from typing import Any

from loaderscope.hook import trainer


def answer() -> dict[str, Any]:
    iterations = list(trainer.iterations)
    return {
        "open": [each.number for each in iterations],
        "waiting": {each.number: since for each in iterations if (since := each.waiting_since) is not None},
        "codes": {pid: code for each in iterations for pid, code in each.exit_codes().items()},
    }
