"""File access inside a run folder, which may be garbled or come from a stranger."""

from __future__ import annotations

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

MOST_JSON_BYTES = 16 * 2**20
MOST_NESTING = 32
MOST_ENTRIES = 200_000
_STRINGS = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?', re.DOTALL)
_BRACKETS = re.compile(rb"[\[\]{}]")


def open_inside(folder: Path, *parts: str) -> BinaryIO:
    """Open a plain file below `folder`, following no link. Raises OSError otherwise."""
    return os.fdopen(_descriptor_inside(folder, parts, os.O_RDONLY), "rb", buffering=0)


def append_inside(folder: Path, *parts: str) -> int:
    """The same, as a descriptor to append to. A missing file is made."""
    return _descriptor_inside(folder, parts, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def _descriptor_inside(folder: Path, parts: tuple[str, ...], access: int) -> int:
    names = [name for part in parts for name in part.split("/")]
    if any(name in ("", ".", "..") or "\0" in name for name in names):
        raise FileNotFoundError(f"{'/'.join(parts)!r} is not a path inside the run")
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    for depth, name in enumerate(names, 1):
        flags = access if depth == len(names) else os.O_RDONLY
        try:
            inner = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=descriptor)
        finally:
            os.close(descriptor)
        descriptor = inner
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FileNotFoundError(f"{'/'.join(parts)!r} is not a plain file")
    return descriptor


def entries(folder: Path, *, folders: bool) -> list[str]:
    """The sorted names of the plain files, or the real subfolders, of a folder. None when it is missing or a link."""
    try:
        if folder.is_symlink():
            return []
        with os.scandir(folder) as found:
            return sorted(
                entry.name
                for entry, _ in zip(found, range(MOST_ENTRIES), strict=False)
                if (entry.is_dir if folders else entry.is_file)(follow_symlinks=False)
            )
    except OSError:
        return []


def parse_object(text: bytes) -> dict[str, Any] | None:
    """A JSON object, or None for anything else, including one that is too large or too deep."""
    if len(text) > MOST_JSON_BYTES or _too_deep(text):
        return None
    try:
        value = _DECODER.decode(text.decode())
    except ValueError:
        return None
    return value if type(value) is dict else None


_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def _too_deep(text: bytes) -> bool:
    if text.count(b"[") + text.count(b"{") <= MOST_NESTING:
        return False
    depth = 0
    for bracket in _BRACKETS.findall(_STRINGS.sub(b"", text)):
        depth += 1 if bracket in b"[{" else -1
        if depth > MOST_NESTING:
            return True
    return False


def read_object(folder: Path, *parts: str) -> dict[str, Any] | None:
    try:
        with open_inside(folder, *parts) as file:
            return parse_object(file.read(min(os.fstat(file.fileno()).st_size, MOST_JSON_BYTES) + 1))
    except OSError:
        return None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that only its owner can read, and that readers see whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_object(path: Path, value: Mapping[str, object]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value).encode())


def segment_name(table: str, level: int, number: int) -> str:
    return f"{table}.{level}.{number:06d}.bin"


SEGMENT_NAME = re.compile(r"([a-z]+)\.(\d)\.(\d{6})\.bin")
