"""Making and reading the parts of a plan that its type cannot."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from loaderscope.fixes import registry
from loaderscope.model.trial_plan import MOST_VARIANTS, LiveJob, Plan, names_in

__all__ = ["MOST_VARIANTS", "Plan", "live_job", "names_in", "parse_variants"]


def parse_variants(texts: Sequence[str]) -> list[list[str]]:
    """Each text is one variant, in which commas combine fixes."""
    variants = dict.fromkeys(tuple(map(str, registry.parse(text))) for text in texts)
    return [list(variant) for variant in variants]


def live_job(plan: Plan) -> LiveJob | None:
    return None if plan.job is None else msgspec.convert(plan.job, LiveJob)
