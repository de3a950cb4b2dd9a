"""Packing a changed container again as workers start, so that they do not inherit it unpacked."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from typing import Any, Protocol

from loaderscope.adapters import pytorch
from loaderscope.census.walker import walk
from loaderscope.fixes.loaders import starting_iterator
from loaderscope.fixes.pack_lists.contents import Contents, MostlyShared, write
from loaderscope.model.errors import LoaderscopeError
from loaderscope.packed import parts
from loaderscope.packed.encoding import Storage
from loaderscope.packed.segment import SegmentWriter

_MOST_TAKEN = 1024
"""Workers inherit this many changed items as ordinary objects. Beyond that, the container is packed again."""


class Repackable(Protocol):
    for_workers: Contents | None

    def changed_items(self) -> float: ...
    def thaw(self) -> Any: ...
    def adopt(self, contents: Contents) -> None: ...


class Wrapper:
    """Presents a stand-in as another library's type."""

    _objects: Any


living: weakref.WeakValueDictionary[int, Repackable] = weakref.WeakValueDictionary()
_prepared_for: weakref.WeakSet[pytorch.LoaderIterator] = weakref.WeakSet()
_forking = threading.local()
_left_behind: list[object] = []


def prepare_workers() -> bool:
    """Once for each iterator, pack what its workers would inherit unpacked. False if it is not they that start."""
    iterator = starting_iterator() if living else None
    if iterator is None or iterator in _prepared_for:
        return iterator is not None
    _prepared_for.add(iterator)
    unpacked = {key for key, each in list(living.items()) if each.changed_items() > _MOST_TAKEN}
    for each in list(living.values()):
        each.for_workers = None
    if not unpacked:
        return True
    roots = pytorch.sent_to_workers(iterator)
    named = parts.sentinels(walk(roots))
    writer = SegmentWriter("packed")
    pending = []
    for key in unpacked & {id(behind(place.value)) for place in walk(roots)}:
        ordinary = living[key].thaw()
        # Without a packed copy, workers read the ordinary container.
        with contextlib.suppress(MostlyShared, LoaderscopeError):
            if len(ordinary):
                pending.append((living[key], write(writer, ordinary, named)))
    storage = Storage(writer.seal())
    for each, contents in pending:
        each.for_workers = contents(storage)
    return True


def behind(value: Any) -> Any:
    return value._objects if issubclass(type(value), Wrapper) else value


def _before_fork() -> None:
    _forking.worker = False
    _forking.worker = prepare_workers()


def _in_child() -> None:
    for each in list(living.values()) if _forking.worker else ():
        if each.for_workers is not None:
            _left_behind.append(each.thaw())  # freeing it would write to all its pages
            each.adopt(each.for_workers)
            each.for_workers = None


os.register_at_fork(before=_before_fork, after_in_child=_in_child)
