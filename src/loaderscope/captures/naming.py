"""How processes and places in the source are written, in the terminal, the page and notebooks alike."""

from __future__ import annotations

import os
from typing import Protocol


class Identity(Protocol):
    @property
    def host(self) -> str: ...
    @property
    def pid(self) -> int: ...
    @property
    def rank(self) -> int | None: ...
    @property
    def role(self) -> str: ...
    @property
    def loader(self) -> int | None: ...
    @property
    def worker(self) -> int | None: ...


def role_name(worker: int | None, loader: int | None, rank: int | None) -> str:
    """Rank 0 and loader 0 go without saying."""
    parts = ["trainer" if worker is None else f"worker {worker}"]
    parts += [f"of {what} {number}" for what, number in (("loader", loader), ("rank", rank)) if number]
    return " ".join(parts)


def name_of(process: Identity) -> str:
    if process.role == "worker" and process.worker is None:  # seen from outside
        return f"worker with pid {process.pid}"
    return role_name(process.worker, process.loader, process.rank)


def title_of(process: Identity) -> str:
    return f"{name_of(process).capitalize()} (pid {process.pid} on {process.host})"


def place(function: str, file: str, line: int | None) -> str:
    where = os.path.basename(file) + (f":{line}" if line else "")
    return f"{function} ({where})" if file else function
