"""The packed containers that `pack-lists` puts in place of the user's own.

The user's code did not ask for a read-only container. So after a write, such as a shuffle between epochs, a stand-in
passes everything on to an ordinary container. It does the same from the start when the script holds the original too.
Workers then get a packed copy of that container, made as they start.
"""

from __future__ import annotations

import abc
import copy
import math
import operator
import os
import threading
from typing import Any

from loaderscope.fixes.base import warn
from loaderscope.fixes.pack_lists import repacking
from loaderscope.fixes.pack_lists.contents import Contents
from loaderscope.packed import encoding
from loaderscope.packed.containers import PackedList
from loaderscope.packed.encoding import Layout
from loaderscope.packed.segment import is_spawning
from loaderscope.packed.taken_items import TakenItems

_thawing = threading.RLock()
os.register_at_fork(after_in_child=_thawing._at_fork_reinit)  # type: ignore[attr-defined]


class StandIn(abc.ABC):
    _path: str
    _contents: Contents
    _thawed: Any = None
    """The ordinary container, once there is one."""
    for_workers: Contents | None = None

    @abc.abstractmethod
    def _show(self, contents: Contents) -> None: ...

    @abc.abstractmethod
    def _lists(self) -> list[PackedList[Any]]: ...

    @abc.abstractmethod
    def _unpacked(self) -> Any: ...

    def adopt(self, contents: Contents) -> None:
        self._show(contents)
        self._contents = contents
        self._thawed = None

    def follow(self, ordinary: Any) -> None:
        self._thawed = ordinary
        self._release()

    def _release(self) -> None:
        """Let go of the packed items, and of those that were taken out."""
        nothing = Layout("numbers", 0, 0)
        self._contents = Contents(encoding.empty_storage(), (nothing,) * 4, self._contents.form)
        self._show(self._contents)

    def _taken_items(self) -> list[TakenItems]:
        return [each._items for each in self._lists() if type(each._items) is TakenItems]

    def changed_items(self) -> float:
        """How many of its items are ordinary objects in this process."""
        if self._thawed is not None:
            return math.inf
        for items in self._taken_items():
            items.take_back()
        return sum(len(items.taken) for items in self._taken_items())

    def unpacked_parts(self) -> list[Any]:
        """The ordinary containers in which this process keeps what differs from the packed items."""
        if self.changed_items() == math.inf:
            return [self._thawed]
        return [dict(sorted(items.taken.items())) for items in self._taken_items()]

    def thaw(self) -> Any:
        if self._thawed is None:
            with _thawing:
                if self._thawed is None:
                    self.follow(self._unpacked())
        return self._thawed

    def _to_write(self) -> Any:
        if self._thawed is None:
            warn("pack-lists", f"{self._path} is being changed, so this process has unpacked it.")
        return self.thaw()

    def _current(self) -> Any:
        return self._unpacked() if self._thawed is None else self._thawed

    def copy(self) -> Any:
        return self._unpacked() if self._thawed is None else copy.copy(self._thawed)

    def _is_constant(self) -> bool:
        return self._thawed is None and not any(layout.mutable or layout.kept for layout in self._contents.layouts)

    def __copy__(self) -> Any:
        return create(type(self), self._contents, self._path) if self._is_constant() else self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__() if self._is_constant() else copy.deepcopy(self._current(), memo)

    def __repr__(self) -> str:
        return repr(self._current())

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        if not is_spawning():  # what is saved should not depend on loaderscope
            return operator.getitem, ((self._current(),), 0)
        if repacking.prepare_workers() and self.for_workers is not None:
            return create, (type(self), self.for_workers, self._path)
        return create, (type(self), self._contents, self._path), self._state()

    def _state(self) -> dict[str, Any]:
        return {"thawed": self._thawed, "taken": [items.taken for items in self._taken_items()]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for items, taken in zip(self._taken_items(), state["taken"], strict=True):
            items.taken = taken
        if state["thawed"] is not None:
            self.follow(state["thawed"])


def create(kind: type[StandIn], contents: Contents, path: str) -> Any:
    made = kind.__new__(kind)
    made._path = path
    made.adopt(contents)
    repacking.living[id(made)] = made
    return made
