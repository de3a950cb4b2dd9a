"""The program behind `try --factory`: call the user's function, and hand its loader to the trial."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from loaderscope.fixes.loaders import inner_loader
from loaderscope.hook import forking, snapshots
from loaderscope.model import marks


def main(factory: str) -> NoReturn:
    work = os.environ[marks.REPLAY_VARIABLE]
    loader = _find(factory)()
    if inner_loader(loader) is None:
        sys.exit(f"{factory} returned a {type(loader).__name__}. Have it return a DataLoader.")
    snapshots.take(loader, work)()
    forking.stand_still()


def _find(factory: str) -> Callable[[], object]:
    name, _, function = factory.rpartition(":")
    sys.path.insert(0, os.getcwd())
    if name.endswith(".py"):
        folder, name = os.path.split(os.path.abspath(name[:-3]))
        sys.path.insert(0, folder)
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        sys.exit(f"There is no module {name} in {os.getcwd()} or on PYTHONPATH. Check its name.")
    found: object = module
    for part in function.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        sys.exit(f"{name} has no function {function}. Name one that takes no argument and returns a DataLoader.")
    return found
