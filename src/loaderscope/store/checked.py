"""Stored JSON as typed objects. What does not fit its type is dropped, so nothing downstream meets a surprise."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from loaderscope.model import words
from loaderscope.model.events import EVENT_TYPES, Event
from loaderscope.store import files

MOST_TEXT = 20_000
_BY_KIND = {each.kind: each for each in EVENT_TYPES}

T = TypeVar("T")


def convert(parsed: object, wanted: type[T]) -> T | None:
    """None unless it has this type, with texts and numbers that can be shown. Unknown fields are left out."""
    import msgspec  # the job and the collector import the store too, and mostly only write

    try:
        value = msgspec.convert(parsed, wanted)
        return value if is_bounded(msgspec.to_builtins(value)) else None
    except (msgspec.ValidationError, UnicodeError, OverflowError):
        return None


def read(wanted: type[T], folder: Path, *parts: str) -> T | None:
    """A JSON file inside a run. None when it is missing or damaged."""
    return convert(files.read_object(folder, *parts), wanted)


def event(parsed: Mapping[str, object] | None) -> Event | None:
    """None also for an unknown kind, since kinds may be added."""
    kind = parsed.get("kind") if parsed else None
    if not isinstance(kind, str) or kind not in _BY_KIND:
        return None
    found = convert(parsed, _BY_KIND[kind])
    return found if found is not None and is_moment(found.time) else None


def is_moment(time: float) -> bool:
    return 0 < time < 2**32


def is_bounded(value: object) -> bool:
    """The limits that hold for all stored JSON, whatever its type."""
    pending = [value]
    for each in pending:  # a loop that tests exact types, since a long run has millions of values
        if type(each) is str:
            if len(each) > MOST_TEXT or not (each.isascii() or words.encodable(each) == each):
                return False
        elif type(each) is int or type(each) is float:
            if not abs(each) < 2**63:
                return False
        elif type(each) is dict:
            pending.extend(each)
            pending.extend(each.values())
        elif type(each) is list or type(each) is tuple:
            pending.extend(each)
    return True
