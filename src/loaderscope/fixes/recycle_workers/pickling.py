"""Pickles in which an object that both workers hold is written as its path."""

from __future__ import annotations

import contextlib
import copyreg
import hashlib
import io
import pickle
from collections.abc import Mapping
from typing import Any

from loaderscope.fixes.reopen_files import reducers


class _BoundedFile(io.BytesIO):
    most = 0

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self.most:
            raise OverflowError
        return super().write(data)


class HashingFile:
    def __init__(self) -> None:
        self.hash = hashlib.sha1(usedforsecurity=False)

    def write(self, data: Any) -> None:
        self.hash.update(data)


class _Pickler(pickle.Pickler):
    paths: Mapping[int, str]

    def persistent_id(self, value: object) -> str | None:
        return self.paths.get(id(value))


class _Unpickler(pickle.Unpickler):
    objects: Mapping[str, object]

    def persistent_load(self, path: str) -> object:
        return self.objects[path]


def _dump(value: object, paths: Mapping[int, str], file: _BoundedFile | HashingFile) -> bool:
    pickler = _Pickler(file, 4)
    pickler.paths = paths
    pickler.dispatch_table = copyreg.dispatch_table | reducers.by_type()
    with contextlib.suppress(Exception):  # too large, or the user's class refuses in its own way
        pickler.dump(value)
        return True
    return False


def dumps(value: object, paths: Mapping[int, str], most: int) -> bytes | None:
    """None if it does not pickle within `most` bytes."""
    file = _BoundedFile()
    file.most = most
    return file.getvalue() if _dump(value, paths, file) else None


def digest(value: object, paths: Mapping[int, str]) -> bytes | None:
    file = HashingFile()
    return file.hash.digest() if _dump(value, paths, file) else None


def loads(pickled: bytes, objects: Mapping[str, object]) -> Any:
    unpickler = _Unpickler(io.BytesIO(pickled))
    unpickler.objects = objects
    return unpickler.load()
