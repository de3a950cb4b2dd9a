"""What loaderscope knows of IPython's compiler."""

from __future__ import annotations

import sys


def cell_number(path: str) -> int | None:
    """The number of the cell that was compiled under this file name."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    numbers: dict[str, int] = getattr(getattr(shell, "compile", None), "_filename_map", {})
    return numbers.get(path)
