"""The text of a message or a reply, checked against its type. msgspec would add a sixth to the collector's memory."""

from __future__ import annotations

import functools
import json
import types
from typing import Literal, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

from loaderscope.model import spool

Record = TypeVar("Record")


class Received(NamedTuple):
    heading: spool.Heading
    fields: bytes

    @classmethod
    def parse(cls, text: bytes) -> Received:
        heading, _, fields = text.partition(b"\n")
        return cls(_decode(heading, spool.Heading), fields)

    def message(self) -> spool.Message:
        return _decode(self.fields, spool.MESSAGES[self.heading.kind])

    def read_as(self, record: type[Record]) -> Record | None:
        """None if it is of another kind."""
        return _decode(self.fields, record) if self.heading.kind == spool.kind_of(record) else None


def _decode(text: bytes, record: type[Record]) -> Record:
    decoded = _convert(json.loads(text), record)
    assert isinstance(decoded, record)
    return decoded


def _convert(value: object, wanted: object) -> object:
    """Raises ValueError unless it fits. A named tuple comes as an array."""
    if type(value) is wanted:
        return value
    origin = get_origin(wanted)
    parts = get_args(wanted)
    if origin in (Union, types.UnionType):
        present = [part for part in parts if part is not types.NoneType]
        if len(present) == 1:  # messages have no other union than `X | None`
            return None if value is None else _convert(value, present[0])
    elif origin is Literal and value in parts:
        return value
    elif wanted is float and type(value) is int:
        return float(value)
    elif origin is dict and isinstance(value, dict):
        return {parts[0](key): _convert(item, parts[1]) for key, item in value.items()}
    elif origin is list and isinstance(value, list):
        return [_convert(item, parts[0]) for item in value]
    elif origin is tuple and isinstance(value, list):
        return _convert_each(value, parts)
    elif isinstance(wanted, type) and issubclass(wanted, tuple) and isinstance(value, list):
        return tuple.__new__(wanted, _convert_each(value, _field_types(wanted)))
    raise ValueError(f"Expected {wanted}, got {type(value).__name__}")


def _convert_each(values: list[object], wanted: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(_convert(value, each) for value, each in zip(values, wanted, strict=True))


@functools.cache
def _field_types(record: type) -> tuple[object, ...]:
    return tuple(get_type_hints(record).values())
