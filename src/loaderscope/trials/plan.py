"""The parts of a plan that depend on what its fixes are."""

from __future__ import annotations

import math
from collections.abc import Sequence

from loaderscope.fixes import registry
from loaderscope.model.trial_plan import MOST_BATCHES, Plan
from loaderscope.model.trial_wire import Order

_BATCHES = 500
_SECONDS = 6.0
_DIAGNOSIS_SECONDS = 12.0
_LONGEST_SECONDS = 600.0
_SHORT_STEP = 0.02


def parse_variants(texts: Sequence[str]) -> list[list[str]]:
    """Each text is one variant, in which commas combine fixes."""
    variants = dict.fromkeys(tuple(map(str, registry.parse(text))) for text in texts)
    return [list(variant) for variant in variants]


def baseline_order(plan: Plan) -> Order:
    """The pass over the unchanged loader."""
    pause = _pause(plan)
    usual = _SECONDS if plan.variants else _DIAGNOSIS_SECONDS
    seconds = plan.seconds or (_LONGEST_SECONDS if plan.batches else usual)
    batches = plan.batches or (MOST_BATCHES if plan.seconds or not pause else _BATCHES)
    fills_queue = 0 < pause < (plan.step or math.inf)
    return Order(fixes=[], batches=batches, seconds=seconds, pause=pause, fills_queue=fills_queue)


def _pause(plan: Plan) -> float:
    """Where timing is the question, the job's own step. Memory grows by the batch, so a short one serves there."""
    aims = [entry.aims for variant in plan.variants for entry in registry.described(variant)]
    if plan.step is None:
        return 0.0 if ("speed",) in aims else _SHORT_STEP
    return plan.step if any("speed" in each for each in aims) else min(plan.step, _SHORT_STEP)
