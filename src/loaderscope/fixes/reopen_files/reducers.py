"""Sending open files to spawned workers, as instructions to open them again. None of these types pickles by itself."""

from __future__ import annotations

import contextlib
import gc
import io
import os
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from loaderscope.fixes import descriptors, lmdb_handles
from loaderscope.fixes.reopen_files import sqlite_handles
from loaderscope.linux.open_files import link_to
from loaderscope.model.errors import LoaderscopeError

_Reduced = tuple[Any, ...]
_environments: weakref.WeakSet[Any] = weakref.WeakSet()


def _file_path(descriptor: int) -> str:
    """Where a child finds the file: by its name if that still leads to it, or else through this process."""
    link = link_to(descriptor, os.getpid())
    with contextlib.suppress(OSError):
        if os.path.samefile(path := os.readlink(link), link):
            return path
    return link


def _raw_file(file: io.FileIO) -> _Reduced:
    if not descriptors.is_read_only(file.fileno()) or not file.seekable():
        raise LoaderscopeError(f"{file.name!r} is not a file open for reading only. Open it inside the worker.")
    return _open_raw, (_file_path(file.fileno()), file.name, file.tell())


def _open_raw(path: str, name: Any, position: int) -> io.FileIO:
    file = io.FileIO(path)
    file.name = path if isinstance(name, int) else name
    file.seek(position)
    return file


def _buffered_file(file: io.BufferedReader) -> _Reduced:
    return _open_buffered, (file.raw, file.tell())


def _open_buffered(raw: io.FileIO, position: int) -> io.BufferedReader:
    file: io.BufferedReader = io.BufferedReader(raw)
    file.seek(position)
    return file


def _text_file(file: io.TextIOWrapper) -> _Reduced:
    try:
        position = file.tell()
    except OSError as error:
        raise LoaderscopeError(f"{file.name!r} is in the middle of a loop. Open it inside the worker.") from error
    return _open_text, (file.buffer, file.encoding, file.errors, _newline(file), position)


def _newline(file: io.TextIOWrapper) -> str | None:
    """The `newline` that the file was opened with. It has no attribute, but shows in what the file refers to."""
    held = [part for part in gc.get_referents(file) if isinstance(part, str)]
    return next((part for part in held[1:2] if part in ("", "\n", "\r", "\r\n")), None)


def _open_text(buffer: Any, encoding: str, errors: str, newline: str | None, position: int) -> io.TextIOWrapper:
    file = io.TextIOWrapper(buffer, encoding, errors, newline)
    file.seek(position)
    return file


def _zip_file(archive: Any) -> _Reduced:
    if archive.mode != "r" or archive.fp is None:
        raise LoaderscopeError(f"{archive.filename!r} is not open for reading only. Open it with mode 'r'.")
    # The directory is sent along, which is quicker than reading it again, and keeps held ZipInfo objects valid.
    return _open_zip, (type(archive),), {name: item for name, item in vars(archive).items() if name != "_lock"}


def _open_zip(kind: Any) -> Any:
    archive = kind.__new__(kind)
    archive._lock = threading.RLock()
    return archive


def _gzip_file(file: Any) -> _Reduced:
    return _open_gzip, (file.fileobj, file.tell())


def _open_gzip(compressed: Any, position: int) -> Any:
    import gzip

    compressed.seek(0)
    file = gzip.GzipFile(fileobj=compressed, mode="rb")
    file.seek(position)
    return file


def _hdf5_object(value: Any) -> _Reduced:
    file = value.file
    if file.mode != "r" or file.driver in ("fileobj", "core", "mpio"):
        raise LoaderscopeError(f"{file.filename!r} was not opened by its path for reading. Use h5py.File(path, 'r').")
    _, slots, size, preemption = file.id.get_access_plist().get_cache()
    options = {"rdcc_nslots": slots, "rdcc_nbytes": size, "rdcc_w0": preemption, "swmr": file.swmr_mode}
    path = _file_path(file.id.get_vfd_handle()) if file.driver == "sec2" else os.path.abspath(file.filename)
    return _open_hdf5, (path, options, None if isinstance(value, type(file)) else value.name)


def _open_hdf5(path: str, options: dict[str, Any], name: str | None) -> Any:
    import h5py

    file = h5py.File(path, "r", **options)
    return file if name is None else file[name]


def _sqlite_connection(connection: Any) -> _Reduced:
    return sqlite_handles.follow, (sqlite_handles.recipe(connection),)


def _sqlite_cursor(cursor: Any) -> _Reduced:
    return type(cursor), (cursor.connection,), (None, {"row_factory": cursor.row_factory})


def _parquet_file(file: Any) -> _Reduced:
    """A ParquetFile does not keep its path, so it is looked for among the files that this process has open."""
    import pyarrow.parquet

    matches = []
    for path, descriptor in {path: descriptor for descriptor, path in descriptors.open_files()}.items():
        with contextlib.suppress(OSError, pyarrow.ArrowException):
            if os.pread(descriptor, 4, 0) == b"PAR1" and pyarrow.parquet.read_metadata(path).equals(file.metadata):
                matches.append(path)
    if len(matches) != 1:
        raise LoaderscopeError("The path of a ParquetFile could not be told. Open it inside the worker.")
    with pyarrow.parquet.ParquetFile(matches[0]) as plain:
        if not plain.schema_arrow.equals(file.schema_arrow):
            raise LoaderscopeError("The ParquetFile has options that change its types. Open it inside the worker.")
    return pyarrow.parquet.ParquetFile, (matches[0],)


def _lmdb_handle(value: Any) -> _Reduced:
    return lmdb_handles.follow, (lmdb_handles.recipe(value, _environments),)


_REDUCERS: dict[tuple[str, str], Callable[[Any], _Reduced]] = {
    ("io", "FileIO"): _raw_file,
    ("io", "BufferedReader"): _buffered_file,
    ("io", "TextIOWrapper"): _text_file,
    ("gzip", "GzipFile"): _gzip_file,
    ("zipfile", "ZipFile"): _zip_file,
    ("h5py", "File"): _hdf5_object,
    ("h5py", "Group"): _hdf5_object,
    ("h5py", "Dataset"): _hdf5_object,
    ("sqlite3", "Connection"): _sqlite_connection,
    ("sqlite3", "Cursor"): _sqlite_cursor,
    ("pyarrow.parquet", "ParquetFile"): _parquet_file,
    **{("lmdb", name): _lmdb_handle for name in lmdb_handles.TYPES},
}


def by_type() -> dict[type, Callable[[Any], _Reduced]]:
    """The reducers for the libraries that the job has imported. A TarFile pickles once its file does."""
    found = {getattr(sys.modules.get(module), name, None): reducer for (module, name), reducer in _REDUCERS.items()}
    return {kind: reducer for kind, reducer in found.items() if isinstance(kind, type)}


def remember(environment: Any) -> None:
    """Make an lmdb environment known, so that its transactions can be traced to it."""
    _environments.add(environment)


def register() -> None:
    for kind, reducer in by_type().items():
        ForkingPickler.register(kind, reducer)
