"""Checks for the stored JSON that has no type in `model/`: the files of captures and trials."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loaderscope.store.checked import MOST_TEXT

Check = Callable[[Any], bool]


def whole(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**63


def number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 2**63


def moment(value: Any) -> bool:
    return number(value) and 0 < value < 2**32


def text(value: Any) -> bool:
    return type(value) is str and len(value) <= MOST_TEXT and (value.isascii() or _encodes(value))


def _encodes(value: str) -> bool:
    return value.encode(errors="ignore").decode() == value


def flag(value: Any) -> bool:
    return type(value) is bool


def optional(check: Check) -> Check:
    return lambda value: value is None or check(value)


def one_of(*choices: str) -> Check:
    return lambda value: type(value) is str and value in choices


def many(check: Check) -> Check:
    return lambda value: type(value) is list and all(map(check, value))


def record(**fields: Check) -> Check:
    """A JSON object with these fields. A missing optional field is filled in as None."""
    checks = tuple(fields.items())
    return lambda value: type(value) is dict and all(check(value.setdefault(name)) for name, check in checks)


FRAMES = many(record(function=text, file=text, line=optional(whole)))
