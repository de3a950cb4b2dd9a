"""Small real jobs, each with one fault, for the demo and the workshop. Each file runs by itself until it is stopped.

They need no download, 2 cores and under 2 GiB. This module imports no torch.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from loaderscope.model.errors import UsageError


class Example(NamedTuple):
    title: str
    cause: str | None
    """What loaderscope should find."""


DEFAULT = "copy-on-write"
CATALOGUE = {
    "copy-on-write": Example("A long list of paths", "copy-on-write"),
    "leak": Example("A cache that never forgets", "worker-leak"),
    "shared-handle": Example("A file opened before the fork", "shared-handle"),
    "page-cache": Example("A large file that looks like a leak", "page-cache"),
    "stream-buffer": Example("A stream with a big shuffle buffer", "stream-buffer"),
    "slow-input": Example("An augmentation that is too slow", "input-bound"),
    "hang": Example("A sample that never arrives", "worker-hang"),
    "healthy": Example("A job with nothing wrong", None),
}


def script(name: str) -> Path:
    if name not in CATALOGUE:
        raise UsageError(f"There is no example {name!r}. Choose from: {', '.join(CATALOGUE)}.")
    return Path(__file__).with_name(f"{name.replace('-', '_')}.py")
