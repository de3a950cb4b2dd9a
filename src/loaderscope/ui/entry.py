"""The page under plain `panel serve`, where anyone who reaches it may look, and acting needs a token or a login."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import panel as pn

from loaderscope.errors import LoaderscopeError
from loaderscope.store import home
from loaderscope.ui import access
from loaderscope.ui.page import Page, argument


@functools.cache
def _token() -> str:
    token = access.new_token()
    print(f"loaderscope: to capture and run trials, add ?token={token} to the page's address.", file=sys.stderr)
    return token


def page(arguments: Sequence[str]) -> Any:
    """`arguments` is what followed `--args`: a run, or nothing."""
    is_logged_in = pn.state.user not in (None, "guest")
    may_act = is_logged_in or access.matches(argument("token"), _token())
    return Page(_run(arguments[0]) if arguments else None, may_act=may_act).view


def _run(name: str) -> Path:
    """One that is no run yet is passed on as it is: the page says so, and shows it once it is."""
    try:
        return home.find_run(home.newest_attempt(name))
    except LoaderscopeError:
        return Path(name).expanduser().resolve()
