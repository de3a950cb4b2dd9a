"""Opening lmdb environments, and the transactions and databases held with them, again in another process."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from loaderscope.fixes.references import References
from loaderscope.linux import memory_maps
from loaderscope.model.errors import LoaderscopeError

TYPES = ("Environment", "Transaction", "_Database")
_MAP_FIXED = 0x10
_MOST_DATABASES = 128
_opened: weakref.WeakValueDictionary[tuple[int, str], Any] = weakref.WeakValueDictionary()


class Recipe(NamedTuple):
    path: str
    options: dict[str, Any]
    kind: str = "Environment"
    database: bytes | None = None
    buffers: bool = False


def kind_of(value: object) -> str | None:
    lmdb = sys.modules.get("lmdb")
    return next((name for name in (*TYPES, "Cursor") if type(value) is getattr(lmdb, name, None)), None)


def recipe(value: Any, environments: Iterable[Any]) -> Recipe:
    """How to open `value` again. A transaction or database does not know its environment, so that is searched for."""
    kind = kind_of(value)
    environments = filter(is_open, environments)
    if kind == "Environment":
        options = value.flags() | {"map_size": value.info()["map_size"], "max_readers": value.max_readers()}
        return Recipe(value.path(), options)
    matches: list[tuple[Any, bytes | None, bool]] = []
    if kind == "Transaction":
        buffers = isinstance(value.cursor().key(), memoryview)
        matches = [(owner, None, buffers) for owner in environments if owner.stat() == value.stat()]
    elif kind == "_Database":
        matches = [(owner, name, False) for owner in environments for name in _names_of(value, owner)]
    if len(matches) != 1:
        raise LoaderscopeError(f"An lmdb {kind} does not say where it was opened. Hold only the Environment.")
    owner, name, buffers = matches[0]
    return recipe(owner, ())._replace(kind=kind, database=name, buffers=buffers)  # type: ignore[arg-type]


def _names_of(database: object, environment: Any) -> list[bytes | None]:
    """The names of the environment's databases that look like this one. Old versions cannot list them."""
    found = []
    for name in (None, *(environment.dbs() if hasattr(environment, "dbs") else ())):
        # A handle opened in a transaction that is aborted does not use up one of the environment's `max_dbs`.
        transaction = environment.begin()
        with contextlib.suppress(sys.modules["lmdb"].Error):  # it belongs to another environment, or was never opened
            candidate = environment.open_db(name, transaction, create=False)
            found += [name] * (_outline(transaction, candidate) == _outline(transaction, database))
        transaction.abort()
    return found


def _outline(transaction: Any, database: Any) -> tuple[object, ...]:
    cursor = transaction.cursor(database)
    return transaction.stat(database), cursor.first() and cursor.item(), cursor.last() and cursor.item()


def _open(recipe: Recipe) -> Any:
    import lmdb

    options: Any = recipe.options | {"create": False, "max_dbs": _MOST_DATABASES}
    lock_file = _lock_file(recipe.path, options["subdir"])
    try:
        environment = lmdb.open(recipe.path, **options)
    except lmdb.Error:
        if _is_writable(lock_file):
            raise
        # A trial may write nowhere, not even to the lock file.
        return lmdb.open(recipe.path, **options | {"readonly": True, "lock": False, "writemap": False})
    environment.reader_check()  # frees the slots of earlier epochs' workers, which exit without closing
    return environment


def _lock_file(path: str, is_folder: bool) -> str:
    return os.path.realpath(os.path.join(path, "lock.mdb") if is_folder else f"{path}-lock")


def _is_writable(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDWR))  # `os.access` does not know of Landlock
    except OSError:
        return False
    return True


def follow(recipe: Recipe) -> Any:
    key = (os.getpid(), recipe.path)
    environment = _opened.get(key)
    if environment is None:
        environment = _opened[key] = _open(recipe)
    if recipe.kind == "Transaction":
        return environment.begin(buffers=recipe.buffers)
    return environment if recipe.kind == "Environment" else environment.open_db(recipe.database, create=False)


def reopen(roots: Mapping[str, object]) -> None:
    """In a forked child, replace inherited environments that use locks, whose readers would fill the table."""
    if "lmdb" not in sys.modules:
        return
    references = References(roots)
    handles = [place.value for place in references.objects() if kind_of(place.value) and is_open(place.value)]
    environments = [handle for handle in handles if kind_of(handle) == "Environment"]
    if not any(environment.flags()["lock"] for environment in environments):
        return
    if not all(references.is_replaceable(handle) and kind_of(handle) in TYPES for handle in handles):
        return
    for environment in environments:
        _detach_reader_table(environment)
    try:
        recipes = [recipe(handle, environments) for handle in handles]
    except LoaderscopeError:
        return  # with a reader table of its own, this process can go on with what it inherited
    for environment in environments:
        environment.close()
    for handle, made in zip(handles, [follow(each) for each in recipes], strict=True):
        references.replace(handle, made)


def is_open(handle: Any) -> bool:
    try:
        if kind_of(handle) in ("Environment", "Transaction"):
            handle.stat()
    except sys.modules["lmdb"].Error:
        return False
    return True


def _detach_reader_table(environment: Any) -> None:
    """Make this process's mapping of the lock file private. Closing would otherwise free the parent's reader slots."""
    lock_file = _lock_file(environment.path(), environment.flags()["subdir"])
    spans = [span for span in memory_maps.spans() if span.path == str(lock_file)]
    remap = ctypes.CDLL(None, use_errno=True).mmap
    remap.restype = ctypes.c_void_p
    remap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
    for span in spans:
        table = ctypes.string_at(span.start, span.length)
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        if remap(span.start, span.length, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0) != span.start:
            raise OSError(ctypes.get_errno(), f"could not detach from {lock_file}")
        ctypes.memmove(span.start, table, len(table))
