"""What loaderscope knows of the inside of a PIL image."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any


def decoded_bytes(attributes: Mapping[str, Any]) -> int:
    """From the image's attributes, since its own properties would load it."""
    if attributes.get("_im", attributes.get("im")) is None:
        return 0
    pixel_bytes = 1 if attributes.get("_mode") in ("L", "P") else 4
    return int(math.prod(attributes.get("_size", (0,))) * pixel_bytes)
