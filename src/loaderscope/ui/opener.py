"""Handing the link to a browser without putting its token on a command line, which every user can read."""

from __future__ import annotations

import atexit
import html
import tempfile
from pathlib import Path


def private_link(link: str) -> str:
    """A file that only its owner can read, and that forwards to `link`, as Jupyter does. It goes when we exit."""
    with tempfile.NamedTemporaryFile("w", prefix="loaderscope-", suffix=".html", delete=False) as file:
        file.write(f'<!DOCTYPE html><meta http-equiv="refresh" content="0; url={html.escape(link)}">')
    atexit.register(Path(file.name).unlink, missing_ok=True)
    return Path(file.name).as_uri()
