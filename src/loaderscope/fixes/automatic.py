"""`loaderscope run --fix`: applying fixes to a job that was not edited."""

from __future__ import annotations

from typing import Any

from loaderscope.fixes import api
from loaderscope.fixes.registry import parse
from loaderscope.model.errors import LoaderscopeError


def apply_in_place(loader: Any, specs_text: str) -> None:
    """Fix a loader just before its first iteration, and say in one line per fix what happened."""
    for spec in api.in_order(parse(specs_text)):
        try:
            [outcome] = api.change(loader, [spec])
        except LoaderscopeError as error:
            # Such as a container that only the training loader has.
            outcome = api.FixReport(spec=spec, applied=False, reason=str(error))
        api.tell(outcome)
