"""The program behind `try --factory`: call the user's function, and hand its loader to the trial."""

from __future__ import annotations

import importlib
import os
import signal
import sys
from typing import Any, NoReturn

from loaderscope.fixes.loaders import inner_loader
from loaderscope.model import records
from loaderscope.trials.child import snapshot


def main(factory: str) -> NoReturn:
    work = os.environ[records.REPLAY_VARIABLE]
    loader = _find(factory)()
    if inner_loader(loader) is None:
        sys.exit(f"{factory} returned a {type(loader).__name__}. Have it return a DataLoader.")
    hand_over(loader, work)


def _find(factory: str) -> Any:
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
    found: Any = module
    for part in function.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        sys.exit(f"{name} has no function {function}. Name one that takes no argument and returns a DataLoader.")
    return found


def hand_over(loader: Any, work: str, framework: str | None = None) -> NoReturn:
    snapshot.take(loader, work, framework)()
    stand_still()


def stand_still() -> NoReturn:
    """Until the supervisor ends this process. Its temporary files and helper processes stay for the trial."""
    while True:
        signal.pause()
