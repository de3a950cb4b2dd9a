"""Finding the torch DataLoader inside a wrapper, copying it, and changing its settings."""

from __future__ import annotations

import multiprocessing
from typing import Any

from loaderscope.census import inspection
from loaderscope.model.errors import UsageError

_CONTEXT = "_DataLoader__multiprocessing_context"
_DEFAULT_PREFETCH = 2
_DEEPEST_WRAPPER = 4


def inner_loader(value: Any, depth: int = _DEEPEST_WRAPPER) -> Any:
    """The torch DataLoader that `value` is or wraps, or None."""
    if inspection.is_a(value, "torch.utils.data", "DataLoader"):
        return value
    held = _wrapped(value) if depth else None
    return None if held is None else inner_loader(held[1], depth - 1)


def _wrapped(value: Any) -> tuple[str, Any] | None:
    """The attribute through which a wrapper holds its loader, and that loader."""
    stored = dict(inspection.attributes(value))
    if inspection.is_a(value, "webdataset", "DataPipeline") and stored.get("pipeline"):
        return "pipeline", stored["pipeline"][0]
    if inspection.is_a(value, "torch.utils.data", "Dataset") or hasattr(type(value), "__getitem__"):
        return None
    held = [
        (name, item)
        for name, item in stored.items()
        if inspection.is_a(item, "torch.utils.data", "DataLoader") or name == "base_dataloader"
    ]
    return held[0] if len(held) == 1 and hasattr(type(value), "__iter__") else None


def rebuild(loader: Any, **settings: Any) -> Any:
    """A loader of the same class over the same dataset, samplers and functions, with no workers running.

    It is a copy, because a subclass's constructor may take anything. `settings` are DataLoader attributes.
    """
    if inner_loader(loader) is None:
        raise UsageError(f"A {type(loader).__name__} is not a DataLoader. Pass the DataLoader itself.")
    # Not `copy.copy`: accelerate's wrappers claim to be of the class that they wrap.
    fresh = object.__new__(type(loader))
    for name, item in inspection.attributes(loader):
        if name in getattr(loader, "__dict__", ()):
            vars(fresh)[name] = item
        else:
            object.__setattr__(fresh, name, item)
    if inner_loader(loader) is loader:
        vars(fresh)["_iterator"] = None
        if "_initial_iter_for_state_dict" in vars(fresh):  # torchdata
            vars(fresh)["_initial_iter_for_state_dict"] = False
        configure(fresh, **settings)
    elif held := _wrapped(loader):
        name = held[0]
        inner = rebuild(held[1], **settings)
        object.__setattr__(fresh, name, [inner, *loader.pipeline[1:]] if name == "pipeline" else inner)
    return fresh


def configure(loader: Any, **settings: Any) -> None:
    """Change a DataLoader that has not started, keeping its settings consistent with each other."""
    stored = vars(loader)
    earlier = stored[_CONTEXT]
    for name, value in settings.items():
        if name == "multiprocessing_context":
            stored[_CONTEXT] = multiprocessing.get_context(value) if isinstance(value, str) else value
        elif name in stored:
            stored[name] = value
        else:
            raise UsageError(f"A DataLoader has no setting named {name!r}.")
    if stored["num_workers"] == 0:
        stored.update({"prefetch_factor": None, "persistent_workers": False, "timeout": 0, _CONTEXT: None})
    elif stored["prefetch_factor"] is None:
        stored["prefetch_factor"] = _DEFAULT_PREFETCH
    contexts = (stored[_CONTEXT], earlier) if stored["num_workers"] else ()
    if relay := next((c for c in contexts if inspection.is_a(c, "loaderscope.fixes.relay", "RelayContext")), None):
        stored[_CONTEXT] = relay.adapted(stored[_CONTEXT], stored["prefetch_factor"], stored["persistent_workers"])
