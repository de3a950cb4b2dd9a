"""Naming what to look at, in the user's own words, from what the probes found."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from loaderscope.diagnosis.evidence import Member
from loaderscope.model import words
from loaderscope.model.actions import Holder
from loaderscope.model.probes import Frame, ProfiledLine


class Pile(NamedTuple):
    """A container that grew between two censuses."""

    holder: Holder
    added: float
    added_items: int
    added_descriptors: float

    @property
    def path(self) -> str:
        return self.holder.path

    def sentence(self) -> str:
        if self.holder.type == "graph":
            return f"The autograd graph of `{self.path}` got {words.count(self.added_items, 'operation')} deeper."
        holds = f"about {words.size(self.holder.bytes)}"
        if self.holder.length is None:
            return f"`{self.path}` grew to {holds}."
        items = words.count(self.holder.length, "item")
        return f"`{self.path}` gained {words.count(self.added_items, 'item')}, and now holds {items}, {holds}."


def piles(member: Member) -> list[Pile]:
    """The containers that grew, by bytes. A worker is compared with the census from before it started."""
    latest = member.results.census
    first = member.first_census
    before = first.found if first and first is not latest else None
    if member.loader:
        before = member.loader.census
    if latest is None or before is None:
        return []
    earlier = {holder.path: holder for holder in before.holders}
    if member.loader and first is not None and first is not latest:
        earlier = {holder.path: holder for holder in first.found.holders} | earlier
    found = []
    for holder in latest.found.holders:
        then = earlier.get(holder.path) or holder._replace(bytes=0, length=0, descriptors=0)
        length = holder.length or 0
        items = length - (then.length or 0)
        # The sizes are estimates, so a container of unchanged length must have grown clearly.
        if items > 0 or holder.bytes > 1.25 * then.bytes:
            added = holder.bytes - then.bytes if items <= 0 else holder.bytes * items / length
            found.append(Pile(holder, added, max(items, 0), holder.descriptors - then.descriptors))
    return sorted(found, key=lambda pile: -pile.added)


def grown_between_censuses(member: Member, column: str) -> float:
    first = member.first_census
    latest = member.results.census
    return float(getattr(latest.row, column) - getattr(first.row, column)) if first and latest else 0


def place(frame: Frame | ProfiledLine) -> str:
    line = f":{frame.line}" if frame.line else ""
    return f"{frame.function} ({os.path.basename(frame.file)}{line})"


def users_frame(frames: Sequence[Frame]) -> str | None:
    """The user's innermost line, or else the innermost, with the dataset's method that led there."""
    own = [frame for frame in frames if frame.user] or frames[:1]
    entry = [frame for frame in own[1:] if frame.function.endswith(("__getitem__", "__getitems__", "__iter__"))]
    return place(own[0]) + "".join(f", called from {frame.function}" for frame in entry[-1:]) if own else None


def stack_sentence(frames: Sequence[Frame]) -> str:
    shown = [frame for depth, frame in enumerate(frames) if depth < 2 or frame.user]
    return f"Its stack, innermost first: {' ← '.join(place(frame) for frame in shown[:8])}."


def samples(indices: Sequence[int], size: int) -> str:
    if not indices:
        return "a batch"
    more = f" and {size - len(indices)} more" if size > len(indices) else ""
    return f"sample{'s' * (size > 1)} {', '.join(map(str, indices))}{more}"
