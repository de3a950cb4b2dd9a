"""How much disk a node's tables may take."""

from __future__ import annotations

import os

from loaderscope.model import words
from loaderscope.model.errors import UsageError

DEFAULT_DISK_CAP = 2**30
DISK_CAP_VARIABLE = "LOADERSCOPE_DISK_CAP"


def disk_cap() -> int:
    try:
        return words.parse_size(os.environ.get(DISK_CAP_VARIABLE) or DEFAULT_DISK_CAP)
    except UsageError as error:
        raise UsageError(f"{DISK_CAP_VARIABLE}: {error}") from None
