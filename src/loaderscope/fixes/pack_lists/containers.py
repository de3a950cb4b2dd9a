"""Finding the containers that workers would copy, and judging what is in them."""

from __future__ import annotations

import collections
import itertools
import re
import sys
from typing import Any, NamedTuple

from loaderscope.census import inspection, sizes
from loaderscope.census.walker import LARGE, Place
from loaderscope.fixes.references import References
from loaderscope.model import words

SMALLEST = 256 * words.KIB


class Container(NamedTuple):
    place: Place
    paths: tuple[str, ...]
    """Every path that leads to it."""
    siblings: tuple[object, ...]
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
            siblings = (type(place.parent), any_index(place.path))
            found.append(Container(place, paths, siblings, size.object_bytes, size.bytes))
    return sorted(found, key=lambda container: -container.object_bytes)


def worth_packing(found: list[Container]) -> list[Container]:
    totals: dict[object, float] = collections.defaultdict(float)
    for container in found:
        totals[container.siblings] += container.object_bytes
    return [container for container in found if totals[container.siblings] >= SMALLEST]


def overlapping(found: list[Container]) -> set[str]:
    """The paths of object arrays that are views of each other."""
    by_owner = collections.defaultdict(list)
    for container in found:
        array = container.place.value
        if inspection.is_object_array(array):
            by_owner[id(array if array.base is None else array.base)].append(container)
    pairs = (pair for views in by_owner.values() for pair in itertools.combinations(views, 2))
    sharing = (pair for pair in pairs if sys.modules["numpy"].shares_memory(pair[0].place.value, pair[1].place.value))
    return {container.path for pair in sharing for container in pair}


def any_index(path: str) -> str:
    return re.sub(r"\[\d+\]", "[*]", path)


def _holds_datasets(value: Any) -> bool:
    return inspection.is_a(inspection.sample(value, 1)[0][-1], "torch.utils.data", "Dataset")
