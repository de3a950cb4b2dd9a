"""The mounts that this process sees."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from loaderscope.linux import procfs


class Mount(NamedTuple):
    root: str
    point: str
    options: list[str]
    kind: str
    kind_options: list[str]


def mounts(proc: str = "/proc") -> list[Mount]:
    """One that covers another comes after it."""
    found = []
    for line in procfs.read(f"{proc}/self/mountinfo").splitlines():
        own, _, of_kind = line.partition(b" - ")
        root, point, options = map(_unescaped, own.split()[3:6])
        kind, *_, kind_options = map(_unescaped, of_kind.split())
        found.append(Mount(root, point, options=options.split(","), kind=kind, kind_options=kind_options.split(",")))
    return found


def is_in_memory(path: str) -> bool:
    above = {len(mount.point): mount.kind for mount in mounts() if Path(path).is_relative_to(mount.point)}
    return bool(above) and above[max(above)] == "tmpfs"


def _unescaped(field: bytes) -> str:
    return os.fsdecode(field.decode("unicode_escape").encode("latin-1"))
