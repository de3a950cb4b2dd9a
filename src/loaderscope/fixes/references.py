"""Every reference to the objects under a dataset, so that one object can be replaced wherever it is held."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Mapping
from typing import Any

from loaderscope.census import inspection
from loaderscope.census.walker import Place, walk
from loaderscope.packed.containers import PackedDict, PackedList


class References:
    def __init__(self, roots: Mapping[str, object], owner: object = None) -> None:
        """`owner` holds the roots as attributes, so that a list that is itself the dataset can be replaced too."""
        self._roots = tuple(roots)
        self._places: dict[int, list[Place]] = collections.defaultdict(list)
        for place in walk(roots):
            if not {PackedList, PackedDict}.isdisjoint(type(place.parent).__mro__):
                continue
            is_owned = place.link == "root" and owner is not None
            self._places[id(place.value)].append(place._replace(parent=owner, link="attribute") if is_owned else place)

    def objects(self) -> list[Place]:
        """Each object once, by its shortest path."""
        return [places[0] for places in self._places.values()]

    def places(self) -> list[Place]:
        return [place for places in self._places.values() for place in places]

    def of(self, value: object) -> list[Place]:
        return self._places.get(id(value), [])

    def is_pickled(self, value: object) -> bool:
        """False for globals, class attributes and closures, which a spawned worker builds again by importing."""
        starts = tuple(root + following for root in self._roots for following in ".[")
        return any(place.link != "global" and f"{place.path}.".startswith(starts) for place in self.of(value))

    def is_replaceable(self, value: object, depth: int = 8) -> bool:
        places = self.of(value)
        return depth > 0 and bool(places) and all(self._can_put(place, depth) for place in places)

    def _can_put(self, place: Place, depth: int) -> bool:
        if place.link == "item" and isinstance(place.parent, tuple):
            rebuildable = type(place.parent) is tuple or hasattr(place.parent, "_make")
            return rebuildable and self.is_replaceable(place.parent, depth - 1)
        if place.link == "attribute":
            return type(place.parent) is not types.MethodType
        return place.link in ("item", "global", "cell")

    def replace(self, old: object, new: object) -> None:
        """Put `new` wherever `old` is. A tuple on the way is replaced in its turn."""
        places = self._places.pop(id(old), [])
        self._places[id(new)] = [place._replace(value=new) for place in places]
        while pending := [p for p in self._places[id(new)] if p.link == "item" and _tuple_holds(p, old)]:
            self._replace_tuple(pending[0].parent, old, new)
        for place in places:
            if not (place.link == "item" and isinstance(place.parent, tuple)):
                put(place, new)

    def _replace_tuple(self, parent: Any, old: object, new: object) -> None:
        rebuilt = getattr(parent, "_make", tuple)(new if item is old else item for item in parent)
        for item in rebuilt:
            places = self.of(item)
            places[:] = [place._replace(parent=rebuilt) if place.parent is parent else place for place in places]
        self.replace(parent, rebuilt)


def _tuple_holds(place: Place, value: object) -> bool:
    return isinstance(place.parent, tuple) and place.parent[place.key] is value


def put(place: Place, new: object) -> None:
    parent = place.parent
    key = place.key
    if place.link == "cell":
        parent.cell_contents = new
    elif place.link in ("item", "global"):
        inspection.container_type(parent).__setitem__(parent, key, new)
    elif isinstance(parent, type):
        setattr(parent, key, new)
    elif type(parent) is functools.partial:
        parts = {"func": parent.func, "args": parent.args, "keywords": parent.keywords, "rest": vars(parent), key: new}
        parent.__setstate__(tuple(parts.values()))  # type: ignore[attr-defined]
    elif key in getattr(parent, "__dict__", ()):
        # Past `__setattr__`, which a frozen dataclass or a property would refuse.
        vars(parent)[key] = new
    else:
        object.__setattr__(parent, key, new)
