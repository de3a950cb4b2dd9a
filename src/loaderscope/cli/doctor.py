"""`loaderscope doctor`."""

from __future__ import annotations

from loaderscope.cli import output

_COLOURS = {"ok": "green", "limited": "yellow", "missing": "yellow"}


def command() -> None:
    """Say what works on this machine, and how to get the rest."""
    from loaderscope.cli import checks

    for name, check in checks.CHECKS.items():
        result = check()
        output.line(f"{result.state:<8} {name}", _COLOURS[result.state])
        for text in filter(None, (result.found, result.remedy)):
            output.line(text, indent=9)
