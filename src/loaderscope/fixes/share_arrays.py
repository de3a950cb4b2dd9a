"""share-arrays: stop spawned workers from each getting a copy of the dataset's arrays and memmaps."""

from __future__ import annotations

import weakref

import numpy

from loaderscope import words
from loaderscope.census.walker import Place
from loaderscope.fixes import heap, shared_arrays
from loaderscope.fixes.base import Change, Fix, NotApplicable
from loaderscope.fixes.references import References

_SMALLEST = 256 * words.KIB


class ShareArrays(Fix):
    def examine(self) -> None:
        self.target.require_workers()
        if self.target.start_method == "fork":
            raise NotApplicable("These workers are forked, so they already share the trainer's arrays.")
        self.references = References(self.target.roots, self.target.loader)
        self.to_move: list[Place] = []
        self.mapped: list[str] = []
        self.left: list[str] = []
        already = []
        for place in self.references.objects():
            array = place.value
            if type(array) not in (numpy.ndarray, numpy.memmap) or array.nbytes < _SMALLEST or array.dtype.hasobject:
                continue
            if shared_arrays.is_shared(array):
                already.append(f"Already shared: {place.path}.")
            elif reason := self._obstacle(place):
                self.left.append(f"Left {place.path}: {reason}.")
            elif shared_arrays.mapped_file(array) is not None:
                self.mapped.append(place.path)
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
        if type(array) is numpy.memmap and array.filename is not None:
            return "its file is gone, or it was opened with mode 'c' and may differ from the file"
        return None if self.references.is_replaceable(array) else "it is held where it cannot be replaced"

    def apply(self) -> Change:
        shared_arrays.register()
        change = Change(left=self.left)
        if self.mapped:
            change.done.append(f"Workers now map the file behind {words.listing(self.mapped)} for themselves.")
        if self.to_move:
            size = words.size(sum(place.value.nbytes for place in self.to_move))
            change.done.append(f"Moved {words.listing([p.path for p in self.to_move])} ({size}) to shared memory.")
            originals = self._move()
            heap.trim()
            if kept := [path for path, original in originals.items() if original() is not None]:
                change.left.append(
                    f"Something else still holds the original of {words.listing(kept)}, so its memory is not freed, "
                    "and the dataset will not see later changes to it."
                )
        return change

    def _move(self) -> dict[str, weakref.ref[object]]:
        originals = {}
        for place, shared in zip(self.to_move, shared_arrays.share([p.value for p in self.to_move]), strict=True):
            self.references.replace(place.value, shared)
            base = place.value.base
            originals[place.path] = weakref.ref(base if isinstance(base, numpy.ndarray) else place.value)
        del self.references, self.to_move
        return originals
