"""Connecting to an sqlite database again in another process, with the options of the original connection."""

from __future__ import annotations

import contextlib
import os
import pickle
import sqlite3
import threading
from typing import Any, NamedTuple

from loaderscope.model.errors import LoaderscopeError

_PRAGMAS = (
    *("automatic_index", "busy_timeout", "cache_size", "foreign_keys", "full_column_names", "mmap_size"),
    *("query_only", "recursive_triggers", "reverse_unordered_selects", "short_column_names"),
)
_PROBE_TYPE = "TEXT"  # what sqlite declares for the names in its own schema table


class Recipe(NamedTuple):
    paths: dict[str, str]
    detect_types: int
    pragmas: dict[str, int]
    isolation_level: Any
    row_factory: Any
    text_factory: Any
    converters: dict[Any, bytes | None]
    """Pickled where that is possible. Otherwise the other process has to register it itself, on import."""
    adapters: dict[Any, bytes | None]


def _rows(connection: sqlite3.Connection, query: str) -> list[Any]:
    cursor = connection.cursor()
    cursor.row_factory = None
    text_factory = connection.text_factory
    connection.text_factory = os.fsdecode
    try:
        return cursor.execute(query).fetchall()
    finally:
        connection.text_factory = text_factory


def database_paths(connection: sqlite3.Connection) -> dict[str, str]:
    """The file behind each schema."""
    return {name: path for _, name, path in _rows(connection, "PRAGMA database_list") if name != "temp"}


def recipe(connection: sqlite3.Connection) -> Recipe:
    paths = database_paths(connection)
    if not all(paths.values()):
        raise LoaderscopeError("An sqlite database in memory cannot be opened again. Keep it in a file.")
    pragmas = {name: row[0] for name in _PRAGMAS for row in _rows(connection, f"PRAGMA {name}")}
    if _rows(connection, "SELECT 'a' LIKE 'A'") == [(0,)]:
        pragmas["case_sensitive_like"] = 1
    if extra := _extras(connection, pragmas):
        raise LoaderscopeError(f"The connection has {extra}, which a new one would lack. Connect inside the worker.")
    detect_types = _detect_types(connection)
    return Recipe(
        paths,
        detect_types,
        pragmas,
        connection.isolation_level,
        connection.row_factory,
        connection.text_factory,
        _registered(sqlite3.converters) if detect_types else {},
        _registered(sqlite3.adapters),
    )


def _extras(connection: sqlite3.Connection, pragmas: dict[str, int]) -> str | None:
    if connection.in_transaction:
        return "an open transaction"
    if _rows(connection, "SELECT 1 FROM sqlite_temp_master"):
        return "temporary tables"
    with contextlib.closing(sqlite3.connect(":memory:")) as fresh:
        _set(fresh, pragmas)
        if _functions(connection) - _functions(fresh):
            return "functions or collations of its own"
    return None


def _functions(connection: sqlite3.Connection) -> set[object]:
    collations = {name for _, name in _rows(connection, "PRAGMA collation_list")}
    return collations | set(_rows(connection, "PRAGMA function_list"))


def _detect_types(connection: sqlite3.Connection) -> int:
    """A connection does not tell, so see whether it converts. Other threads' queries come out as they would."""
    usual = sqlite3.converters.get(_PROBE_TYPE)
    asking = threading.get_ident()

    def convert(data: bytes) -> Any:
        return convert if threading.get_ident() == asking else (usual or bytes.decode)(data)

    queries = {
        sqlite3.PARSE_DECLTYPES: "SELECT name FROM sqlite_master LIMIT 1",
        sqlite3.PARSE_COLNAMES: f"SELECT 'a' AS \"a [{_PROBE_TYPE}]\"",
    }
    sqlite3.converters[_PROBE_TYPE] = convert
    try:
        return sum(flag for flag, query in queries.items() if _rows(connection, query) == [(convert,)])
    finally:
        del sqlite3.converters[_PROBE_TYPE]
        if usual is not None:
            sqlite3.converters[_PROBE_TYPE] = usual


def _registered(functions: dict[Any, Any]) -> dict[Any, bytes | None]:
    pickled: dict[Any, bytes | None] = dict.fromkeys(functions)
    for key, function in functions.items():
        with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
            pickled[key] = pickle.dumps(function)
    return pickled


def _register(functions: dict[Any, Any], wanted: dict[Any, bytes | None]) -> None:
    for key, pickled in wanted.items():
        if pickled is None and key not in functions:
            raise LoaderscopeError(f"sqlite's converter or adapter for {key} cannot be pickled. Register it on import.")
        if pickled is not None and functions is sqlite3.adapters:
            sqlite3.register_adapter(key[0], pickle.loads(pickled))
        elif pickled is not None:
            functions[key] = pickle.loads(pickled)


def _set(connection: sqlite3.Connection, pragmas: dict[str, int]) -> None:
    for name, value in pragmas.items():
        connection.execute(f"PRAGMA {name} = {value}").fetchall()


def follow(recipe: Recipe) -> sqlite3.Connection:
    _register(sqlite3.converters, recipe.converters)
    _register(sqlite3.adapters, recipe.adapters)
    connection = sqlite3.connect(
        recipe.paths["main"],
        detect_types=recipe.detect_types,
        isolation_level=recipe.isolation_level,
        check_same_thread=False,
    )
    for name, path in recipe.paths.items():
        if name != "main":
            connection.execute("ATTACH ? AS ?", (path, name))
    _set(connection, recipe.pragmas)
    connection.row_factory = recipe.row_factory
    connection.text_factory = recipe.text_factory
    return connection
