"""`run --fix`: fixes each DataLoader just before it is first iterated. Loaded only when that was asked for."""

from __future__ import annotations

import functools
import os
import weakref
from typing import Any

from loaderscope.adapters import pytorch
from loaderscope.hook import guard
from loaderscope.linux.interruptions import is_from_handler
from loaderscope.linux.stderr import say
from loaderscope.model import marks

_fixed: dict[int, weakref.ref[object]] = {}


def install() -> None:
    base: Any = pytorch.ITERATE_LOADER.find_owner()
    _wrap_iter(base)

    def __init_subclass__(cls: type, /, **kwargs: object) -> None:
        super(base, cls).__init_subclass__(**kwargs)
        if pytorch.makes_its_own_iterator(cls):
            _wrap_iter(cls)

    base.__init_subclass__ = classmethod(__init_subclass__)


def _wrap_iter(cls: Any) -> None:
    original = cls.__iter__

    @functools.wraps(original)
    def __iter__(self: object) -> object:
        fixes = os.environ.get(marks.FIX_VARIABLE)
        if fixes and id(self) not in _fixed and not guard.is_worker:
            # Not a weak dict, in whose callback Python would drop the exception of a signal handler.
            _fixed[id(self)] = weakref.ref(self, functools.partial(_fixed.pop, id(self)))
            try:
                from loaderscope.fixes import automatic

                automatic.apply_in_place(self, fixes)
            except Exception as error:  # the job runs on without the fix
                if is_from_handler(error):
                    raise
                say(f"could not apply {fixes}: {error}")
        return original(self)

    cls.__iter__ = __iter__
