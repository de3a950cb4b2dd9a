"""Applying share-arrays."""

from __future__ import annotations

import numpy

from loaderscope.census.walker import Place
from loaderscope.fixes import heap
from loaderscope.fixes.base import Change, Fix, NotApplicable
from loaderscope.fixes.references import References
from loaderscope.fixes.share_arrays import shared_arrays
from loaderscope.model import words
from loaderscope.packed import parts


class ShareArrays(Fix):
    def examine(self) -> None:
        self.target.require_workers()
        if self.target.start_method == "fork":
            raise NotApplicable("These workers are forked, so they already share the trainer's arrays.")
        self.references = References(self.target.roots, self.target.loader)
        self.to_move: list[Place] = []
        self.mapped: list[Place] = []
        self.left: list[str] = []
        already = []
        for place in self.references.objects():
            array = place.value
            is_array = type(array) in (numpy.ndarray, numpy.memmap)
            if not is_array or array.nbytes < shared_arrays.SMALLEST or array.dtype.hasobject:
                continue
            if shared_arrays.is_shared(array):
                already.append(f"Already shared: {place.path}.")
            elif reason := self._obstacle(place):
                self.left.append(f"Left {place.path}: {reason}.")
            elif shared_arrays.mapped_file(array) is not None:
                self.mapped.append(place)
            else:
                self.to_move.append(place)
        self.left = list(dict.fromkeys(self.left))
        if not self.to_move and not self.mapped:
            raise NotApplicable(" ".join(self.left + already) or "The dataset holds no large NumPy array.")

    def _obstacle(self, place: Place) -> str | None:
        array = place.value
        if not self.references.is_pickled(array):
            return "each spawned worker builds it again; keep it in an attribute of the dataset"
        if shared_arrays.mapped_file(array) is not None:
            return None
        if place.link == "column":
            return "it is part of a pandas table; keep the columns that you read as arrays"
        return None

    def apply(self) -> Change:
        shared_arrays.register()
        change = Change(left=self.left)
        if self.mapped:
            paths = words.listing([place.path for place in self.mapped])
            change.done.append(f"Workers now map the file behind {paths} for themselves.")
        if self.to_move:
            size = words.size(sum(place.value.nbytes for place in self.to_move))
            paths = words.listing([place.path for place in self.to_move])
            change.done.append(f"Workers now share {paths} ({size}).")
            if held := self._move():
                change.done.append(
                    f"Something else holds {words.listing(held)} too, so the trainer keeps the original, "
                    "and workers share a copy that is made as they start."
                )
            heap.trim()
        return change

    def _move(self) -> list[str]:
        """Returns the arrays that stay in place."""
        arrays = [place.value for place in self.to_move]
        paths = [place.path for place in self.to_move]
        own = [self._own_references(array) for array in arrays]
        del self.references, self.to_move
        held = [position for position in range(len(arrays)) if parts.is_held(arrays, position, own[position])]
        for position in held:
            shared_arrays.copy_at_start(arrays[position])
        free = [array for array in arrays if not shared_arrays.is_shared(array)]
        references = References(self.target.roots, self.target.loader)
        for array, shared in zip(free, shared_arrays.share(free), strict=True):
            references.replace(array, shared)
        return [paths[position] for position in held]

    def _own_references(self, array: object) -> int:
        """How many of the references to an array would be replaced."""
        if type(array) is not numpy.ndarray or not self.references.is_replaceable(array):
            return 0
        places = self.references.of(array)
        if any(isinstance(place.parent, tuple) for place in places):  # the script may hold that tuple
            return 0
        return len({(id(place.parent), place.key) for place in places})
