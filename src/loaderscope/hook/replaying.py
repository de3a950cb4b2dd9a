"""In a trial's replay: stop the script where it first iterates the chosen loader, and hand that loader over."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from loaderscope.hook import helper, loaders, trainer
from loaderscope.model import marks
from loaderscope.model.entries import TrialModule

if TYPE_CHECKING:
    from loaderscope.adapters.pytorch import Loader


def install() -> None:
    if _take_over not in trainer.before_epoch:
        trainer.before_epoch.append(_take_over)


def _take_over(loader: Loader, number: int) -> None:
    work = os.environ.get(marks.REPLAY_VARIABLE)
    if not work:  # a fork that the trial has made
        return
    from loaderscope.trials import work_folder

    forking = helper.import_safely(TrialModule.FORKING.value)
    terms = work_folder.terms(work)
    if terms.route == "replay" and number == terms.loader:
        known = loaders.recognise(loader)
        if _rank() == terms.rank:
            forking.take(loader, work, known.framework)()
        forking.stand_still()  # the other ranks must not train on either


def _rank() -> int:
    distributed = sys.modules["torch.distributed"]
    is_distributed = distributed.is_available() and distributed.is_initialized()
    return int(distributed.get_rank()) if is_distributed else loaders.rank_from_launcher()
