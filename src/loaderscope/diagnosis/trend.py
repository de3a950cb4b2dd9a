"""Telling steady growth from a warm-up, a cache that fills, and a sawtooth."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from loaderscope.diagnosis.evidence import RECENT_SECONDS, Member

Point = tuple[float, float, float]
"""A time, the batches done by then, and a value."""

SHORTEST_SECONDS = 4.5
_FLAT_SECONDS = 2.5
_FEWEST_POINTS = 6
_WEAKEST_QUARTER = 0.3


class Trend(NamedTuple):
    grown: float = 0
    seconds: float = 0
    batches: float = 0
    steady: bool = False
    levelled: bool = False
    doubt: float = 1.15
    late: float = 0
    """For uneven growth: how much of it came after the first quarter, and so is no warm-up."""

    @property
    def rate(self) -> float:
        return self.grown / self.seconds if self.seconds else 0


def points_of(member: Member, column: str) -> list[Point]:
    """Progress is counted in batches, so that a pause is not a plateau. Without the hook, it is time."""
    rows = member.rows.items
    if rows and rows[-1].time - rows[0].time > 4 * RECENT_SECONDS:
        rows = sorted({row.time: row for row in [*rows, *member.recent]}.values())
    return [
        (row.time, row.fetched if member.seen_inside else row.time, getattr(row, column))
        for row in rows
        if column != "private" or not row.memory_age > 0.5
    ]


def trend(points: Sequence[Point], least: float) -> Trend:
    """Steady means: by at least `least`, in every quarter of the whole span or of a recent part, and to a new high."""
    # What is read after the last batch may be from the clean-up that follows it.
    points = [point for point in points if 1 <= point[1] < points[-1][1] and math.isfinite(point[2])]
    if len(points) < 2 or points[-1][1] <= points[0][1]:
        return Trend()
    first = points[0]
    last = points[-1]
    # Recent parts first: they give today's rate, without the warm-up.
    beginnings = [last[1] - share * (last[1] - first[1]) for share in (0.5, 0.75, 1.0, 0.25)]
    if last[0] - first[0] > 4 * RECENT_SECONDS:  # a leak may set in after days
        beginnings.append(next(point[1] for point in points if point[0] >= last[0] - RECENT_SECONDS))
    for beginning in beginnings:
        start = next(n for n, point in enumerate(points) if point[1] >= beginning)
        earlier_peak = max(point[2] for point in points[: start + 1])
        if last[2] - earlier_peak >= least and (found := _steady(points[start:])):
            return found
    grown = max(point[2] for point in points) - first[2]
    quarter = (last[1] - first[1]) / 4
    earlier = [point[2] for point in points if point[1] <= last[1] - quarter and point[0] <= last[0] - _FLAT_SECONDS]
    warmed_up = max(point[2] for point in points if point[1] <= first[1] + quarter)
    levelled = bool(earlier) and last[2] - max(earlier) <= max(0.04 * grown, 0.15 * (warmed_up - first[2]))
    late = last[2] - warmed_up
    return Trend(grown, last[0] - first[0], last[1] - first[1], levelled=levelled, late=late)


def _steady(points: Sequence[Point]) -> Trend | None:
    first = points[0]
    last = points[-1]
    seconds, batches, grown = (now - then for now, then in zip(last, first, strict=True))
    if len(points) < _FEWEST_POINTS or seconds < SHORTEST_SECONDS or batches < 4:
        return None
    floors = [math.inf] * 4
    for _, progress, value in points:
        quarter = min(3, int((progress - first[1]) / batches * 4))
        floors[quarter] = min(floors[quarter], value)
    rises = [after - before for before, after in itertools.pairwise([*floors, last[2]])]
    if not all(math.isfinite(rise) and rise >= _WEAKEST_QUARTER * grown / 4 for rise in rises):
        return None
    middle = points[len(points) // 2]
    early, late = ((b[2] - a[2]) / max(b[0] - a[0], 1e-3) for a, b in ((first, middle), (middle, last)))
    per_batch = [(b[2] - a[2]) / max(b[1] - a[1], 1) for a, b in ((first, middle), (middle, last))]
    if per_batch[1] < per_batch[0] / 2:
        return None  # slowing down, as a cache does that is hit ever more often
    unevenness = math.sqrt(max(early, late) / min(early, late)) if min(early, late) > 0 else 3
    # One jump, such as a forked worker's first full garbage collection, may never come again.
    calmest = min(
        (grown - (b[2] - a[2])) / max(batches - (b[1] - a[1]), 1) for a, b in zip(points, points[2:], strict=False)
    )
    without_jump = 1.05 * grown / batches / calmest if calmest > 0 else 3
    return Trend(grown, seconds, batches, steady=True, doubt=min(3, max(1.15, unevenness, without_jump)))
