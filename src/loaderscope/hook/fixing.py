"""`run --fix`: fixes each DataLoader just before it is first iterated. Loaded only when that was asked for."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from typing import Any

from loaderscope.hook import guard
from loaderscope.linux.interruptions import is_from_handler
from loaderscope.linux.stderr import say
from loaderscope.model import marks

_fixed: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


def install() -> None:
    base = sys.modules["torch.utils.data.dataloader"].DataLoader
    _wrap_iter(base)

    def __init_subclass__(cls: type, /, **kwargs: object) -> None:
        super(base, cls).__init_subclass__(**kwargs)
        # Such a subclass, like torchdata's, never comes through `DataLoader.__iter__`.
        if "_get_iterator" in vars(cls) and "__iter__" in vars(cls):
            _wrap_iter(cls)

    base.__init_subclass__ = classmethod(__init_subclass__)


def _wrap_iter(cls: Any) -> None:
    original = cls.__iter__

    @functools.wraps(original)
    def __iter__(self: object) -> object:
        fixes = os.environ.get(marks.FIX_VARIABLE)
        if fixes and id(self) not in _fixed and not guard.is_worker:
            _fixed[id(self)] = self
            try:
                from loaderscope.fixes import automatic

                automatic.apply_in_place(self, fixes)
            except Exception as error:  # the job runs on without the fix
                if is_from_handler(error):
                    raise
                say(f"could not apply {fixes}: {error}")
        return original(self)

    cls.__iter__ = __iter__
