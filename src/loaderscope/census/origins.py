"""Where each loader was made, without keeping any of them alive."""

import functools
import sys
import weakref
from typing import Any, NamedTuple

from loaderscope.census import inspection

_FRAMEWORKS = {"transformers": "transformers", "lightning": "lightning", "pytorch_lightning": "lightning"}


class Origin(NamedTuple):
    site: str | None
    framework: str | None


_origins: dict[int, tuple[weakref.ref[Any], Origin]] = {}


def note(loader: Any) -> None:
    """The loader is being made now."""
    key = id(loader)
    # Not a lambda, in which Python would drop the exception of a signal handler.
    _origins[key] = (weakref.ref(loader, functools.partial(_origins.pop, key)), current(loader))


def of(loader: Any) -> Origin:
    """For a loader whose making went unseen, the line that first uses it."""
    if id(loader) not in _origins:
        note(loader)
    return _origins[id(loader)][1]


def current(loader: Any) -> Origin:
    """The user's line that is running, and the framework between it and us."""
    framework = None
    frame: Any = sys._getframe(1)
    constructors = {getattr(vars(cls).get("__init__"), "__code__", None) for cls in type(loader).__mro__}
    while frame is not None:
        code = frame.f_code
        if inspection.is_user_file(code.co_filename) and code not in constructors:
            name = inspection.shown_file(code.co_filename).rpartition("/")[2]
            return Origin(f"{name}:{frame.f_lineno}", framework)
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        framework = _FRAMEWORKS.get(package, framework or ("accelerate" if package == "accelerate" else None))
        frame = frame.f_back
    return Origin(None, framework)
