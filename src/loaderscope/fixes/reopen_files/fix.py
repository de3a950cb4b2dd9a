"""Applying reopen-files."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any

from loaderscope.census import inspection, usage
from loaderscope.census.walker import LARGE, Place, walk
from loaderscope.fixes import descriptors, in_workers, lmdb_handles
from loaderscope.fixes.base import Change, Fix, NotApplicable, warn
from loaderscope.fixes.reopen_files import reducers, sqlite_handles
from loaderscope.model import words
from loaderscope.model.errors import LoaderscopeError

_NAME = "reopen-files"


class _Positions:
    """Where each file stood just before the latest fork. Only then does that agree with the child's buffers."""

    def __init__(self) -> None:
        self.databases: set[str] = set()
        """sqlite opens these for writing even to read them."""
        self.at_fork: dict[int, descriptors.Position] = {}
        self._following = False

    def follow(self) -> None:
        if not self._following:
            self._following = True
            os.register_at_fork(before=self._note)

    def _note(self) -> None:
        self.at_fork = {}
        with contextlib.suppress(OSError):
            self.at_fork = descriptors.positions(self.databases)


_positions = _Positions()


class _Reopen:
    """The workers' task. It prepares whichever process it is in, since a launcher may send the dataset elsewhere."""

    def __init__(self, databases: set[str]) -> None:
        self.databases = databases
        _positions.databases |= databases
        _positions.follow()
        reducers.register()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reopen, (self.databases,)

    def __call__(self, inherited: dict[str, object] | None) -> None:
        if inherited is not None:
            if failed := descriptors.unshare(_positions.at_fork):
                warn(_NAME, f"Could not open {words.listing(failed)} again, so workers still share it.")
            lmdb_handles.reopen(inherited)


class ReopenFiles(Fix):
    def examine(self) -> None:
        self.target.require_workers()
        in_workers.require_carrier(self.target)
        self.handles = list(_handles(self.target.roots))
        self.writable = [place.path for place in self.handles if _is_writable_file(place.value)]
        self.names = [place.path for place in self.handles if place.path not in self.writable]
        if self.target.start_method in (None, "fork") and not self.names:
            # Such as a descriptor from `os.open`, or one that a C library keeps.
            self.names = [path for _, path in descriptors.open_files() if inspection.is_user_file(path)]
        if not self.names:
            raise NotApplicable(" ".join(self._left_writable()) or "The dataset holds no open file.")
        if self._would_repeat_stream():
            raise NotApplicable(
                f"Each worker would yield all of {words.listing(self.names)}, since the stream does not shard. "
                "Split it by get_worker_info().id and .num_workers first, or use workers=0."
            )

    def _would_repeat_stream(self) -> bool:
        """Workers that share a position split a file between them. With their own, only sharding does."""
        places = list(walk(self.target.roots))
        streams = [
            place.value for place in places if inspection.is_a(place.value, "torch.utils.data", "IterableDataset")
        ]
        if not streams or (self.target.start_method not in (None, "fork") and self.target.loader.num_workers == 1):
            return False
        is_forked = self.target.start_method == "fork"
        if is_forked and self.handles and not any(_is_sequential(place.value) for place in self.handles):
            return False
        return not usage.shards(places)

    def _left_writable(self) -> list[str]:
        reason = "open for writing, so separate positions could make workers overwrite each other"
        return [f"Left {words.listing(self.writable)}: {reason}."] if self.writable else []

    def apply(self) -> Change:
        databases: set[str] = set()
        for place in self.handles:
            if lmdb_handles.kind_of(place.value) == "Environment":
                reducers.remember(place.value)
            elif connection := _connection(place.value):
                with contextlib.suppress(sys.modules["sqlite3"].Error):  # closed, or made by another thread
                    databases |= set(sqlite_handles.database_paths(connection).values())
        in_workers.attach(self.target, _NAME, _Reopen(databases))
        change = Change([f"Each worker now opens {words.listing(self.names)} for itself."], self._left_writable())
        if self.target.start_method not in (None, "fork"):
            change.left += filter(None, map(_spawn_obstacle, self.handles))
        return change


def _handles(roots: dict[str, object]) -> Iterator[Place]:
    """The outermost handles: `dataset.archive`, and not the file inside it."""
    kinds = (
        *reducers.by_type(),
        io.BufferedRandom,
        *([sys.modules["tarfile"].TarFile] if "tarfile" in sys.modules else []),
    )
    inside: tuple[str, ...] = ()
    for place in walk(roots):
        if place.alias or place.path.startswith(inside):
            continue
        if (inspection.length(place.value) or 0) > LARGE:
            place = place._replace(value=inspection.sample(place.value, 1)[0][-1])
        if issubclass(type(place.value), kinds) and _is_open(place.value):
            inside += (f"{place.path}.",)
            yield place


def _is_open(value: Any) -> bool:
    try:
        if isinstance(value, io.IOBase):
            return value.fileno() > 2
        if connection := _connection(value):
            return bool(connection.total_changes >= 0)
    except Exception:  # noqa: BLE001 - each library has its own error for a handle that is closed, or in memory
        return False
    if inspection.is_a(value, "h5py", "HLObject"):
        return bool(value)
    if inspection.is_a(value, "zipfile", "ZipFile"):
        return value.fp is not None
    return lmdb_handles.is_open(value) if lmdb_handles.kind_of(value) else not getattr(value, "closed", False)


def _is_writable_file(value: Any) -> bool:
    if inspection.is_a(value, "zipfile", "ZipFile") or inspection.is_a(value, "tarfile", "TarFile"):
        return bool(value.mode != "r")
    return isinstance(value, io.IOBase) and not descriptors.is_read_only(value.fileno())


def _is_sequential(value: Any) -> bool:
    return isinstance(value, io.IOBase) or inspection.is_a(value, "tarfile", "TarFile")


def _connection(value: Any) -> Any:
    if inspection.is_a(value, "sqlite3", "Cursor"):
        return value.connection
    return value if inspection.is_a(value, "sqlite3", "Connection") else None


def _spawn_obstacle(place: Place) -> str | None:
    reducer = reducers.by_type().get(type(place.value))
    try:
        if reducer is not None:
            reducer(place.value)
    except LoaderscopeError as error:
        return f"{place.path} cannot reach a spawned worker. {error}"
    return None
