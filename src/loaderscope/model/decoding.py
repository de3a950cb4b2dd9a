"""From parsed JSON to a message, checked by its type. msgspec would add a sixth to the collector's memory."""

from __future__ import annotations

import functools
import types
from typing import Literal, TypeVar, Union, get_args, get_origin, get_type_hints

Record = TypeVar("Record")


def decode(value: object, record: type[Record]) -> Record:
    """Raises ValueError unless it fits. A record comes as an object, or a named tuple as an array too."""
    try:
        decoded = _convert(value, record)
    except (TypeError, OverflowError) as error:  # a field is missing, or a number too large
        raise ValueError(str(error)) from error
    assert isinstance(decoded, record)
    return decoded


def _convert(value: object, wanted: object) -> object:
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
        return tuple.__new__(wanted, _convert_each(value, tuple(_field_types(wanted).values())))
    elif isinstance(wanted, type) and wanted.__module__ != "builtins" and isinstance(value, dict):
        known = _field_types(wanted).items()
        return wanted(**{name: _convert(value[name], kind) for name, kind in known if name in value})
    raise ValueError(f"Expected {wanted}, got {type(value).__name__}")


def _convert_each(values: list[object], wanted: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(_convert(value, each) for value, each in zip(values, wanted, strict=True))


@functools.cache
def _field_types(record: type) -> dict[str, object]:
    return get_type_hints(record)
