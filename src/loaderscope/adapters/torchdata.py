"""What loaderscope knows of torchdata's StatefulDataLoader."""

from __future__ import annotations

LOADER_MODULE = "torchdata.stateful_dataloader.stateful_dataloader"
_HAS_EARLY_ITERATOR = "_initial_iter_for_state_dict"


def is_stateful(loader: object) -> bool:
    return any(cls.__module__.startswith("torchdata") for cls in type(loader).__mro__)


def forget_iterator(loader: object) -> None:
    """`state_dict()` starts an iterator for the next epoch to use, which a copy of the loader does not have."""
    if _HAS_EARLY_ITERATOR in vars(loader):
        vars(loader)[_HAS_EARLY_ITERATOR] = False
