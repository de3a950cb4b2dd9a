"""Finding the containers that workers would copy, and judging what is in them."""

from __future__ import annotations

import collections
import datetime
import decimal
import enum
import itertools
import pathlib
import re
import sys
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from loaderscope import words
from loaderscope.census import inspection, sizes
from loaderscope.census.walker import LARGE, Place
from loaderscope.fixes.references import References

SMALLEST = 256 * words.KIB
_CHUNK = 2048
_DEEPEST = 16
_WIDEST = 2**20
_ATOMS = (str, bytes, int, float, complex, bool, type(None), range, decimal.Decimal, uuid.UUID)
_ATOMS += (datetime.date, datetime.datetime, datetime.time, datetime.timedelta)  # type: ignore[assignment]


class Container(NamedTuple):
    place: Place
    paths: tuple[str, ...]
    """Every path that leads to it."""
    family: tuple[object, ...]
    """Shared by the same attribute of sibling datasets, such as the parts of a ConcatDataset."""
    object_bytes: float
    """What a worker copies by reading it all."""
    total_bytes: float

    @property
    def path(self) -> str:
        return self.place.path

    @property
    def library(self) -> str | None:
        """The package whose inner workings hold it, such as a tokenizer's. Datasets count as the user's."""
        owner = self.place.parent
        if self.place.link != "attribute" or inspection.is_a(owner, "torch.utils.data", "Dataset"):
            return None
        module = str((owner if isinstance(owner, type) else type(owner)).__module__)
        package = module.partition(".")[0]
        is_users = module not in sys.modules or inspection.is_user_module(module) or self.path.count(".") < 2
        return None if is_users or package in sys.stdlib_module_names else package

    def is_called(self, name: str) -> bool:
        """`name` is a whole path, one with `[*]` for any index, or just the last attribute."""
        pattern = re.escape(name).replace(r"\[\*\]", r"\[[^\]]*\]")
        return any(re.fullmatch(rf"(.*\.)?{pattern}", path) for path in self.paths)


def find(references: References) -> list[Container]:
    """Every container too large for the walker to enter, largest first."""
    found = []
    for place in references.objects():
        # The walker enters a list of datasets, whatever its length.
        if (inspection.length(place.value) or 0) > LARGE and not _holds_datasets(place.value):
            size = sizes.estimate(place.value, 64)
            paths = tuple(alias.path for alias in references.of(place.value))
            family = (type(place.parent), any_index(place.path))
            found.append(Container(place, paths, family, size.object_bytes, size.bytes))
    return sorted(found, key=lambda container: -container.object_bytes)


def worth_packing(found: list[Container]) -> list[Container]:
    totals: dict[object, float] = collections.defaultdict(float)
    for container in found:
        totals[container.family] += container.object_bytes
    return [container for container in found if totals[container.family] >= SMALLEST]


def any_index(path: str) -> str:
    return re.sub(r"\[\d+\]", "[*]", path)


def _holds_datasets(value: Any) -> bool:
    return inspection.is_a(inspection.sample(value, 1)[0][-1], "torch.utils.data", "Dataset")


def parts(value: Any) -> Iterable[Any]:
    """All the objects that a container holds directly."""
    if isinstance(value, dict):
        return itertools.chain(value.keys(), value.values())
    return value.flat if inspection.is_object_array(value) else value  # type: ignore[no-any-return]


def sampled_parts(value: Any) -> list[Any]:
    return [part for entry in inspection.sample(value, 64) for part in entry]


def mutable_type(items: Iterable[Any]) -> type | None:
    """The type of some object among or inside the items that could be changed in place."""
    remaining = iter(items)
    while level := list(itertools.islice(remaining, _CHUNK)):
        for _ in range(_DEEPEST):
            kinds = set(map(type, level))
            nested = {kind for kind in kinds if not _is_atom(kind)}
            if culprit := next((kind for kind in nested if not _is_frozen_record(kind)), None):
                return culprit
            level = list(_fields(item for item in level if type(item) in nested)) if nested else []
            if not level or len(level) > _WIDEST:
                break
        if level:
            return type(level[0])
    return None


def _is_atom(kind: type) -> bool:
    if kind in _ATOMS or issubclass(kind, enum.Enum):
        return True
    if issubclass(kind, pathlib.PurePath):
        return kind.__module__.startswith("pathlib")
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(kind, numpy.generic) and not issubclass(kind, numpy.void)


def _is_frozen_record(kind: type) -> bool:
    # Not frozenset: a rebuilt set may iterate in another order, which only a trial would notice.
    if issubclass(kind, tuple):
        return kind is tuple or (hasattr(kind, "_fields") and not kind.__dictoffset__)
    return bool(getattr(getattr(kind, "__dataclass_params__", None), "frozen", False))


def _fields(records: Iterable[Any]) -> Iterator[Any]:
    for record in records:
        yield from record if isinstance(record, tuple) else (item for _, item in inspection.attributes(record))
