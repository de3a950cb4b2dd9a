"""In a trial's replay: stop the script where it first iterates the chosen loader, and hand that loader over."""

from __future__ import annotations

import os

from loaderscope.hook import helper, loaders, trainer
from loaderscope.model import marks
from loaderscope.model.entries import TrialModule


def install() -> None:
    if _take_over not in trainer.before_epoch:
        trainer.before_epoch.append(_take_over)


def _take_over(loader: object, number: int) -> None:
    work = os.environ.get(marks.REPLAY_VARIABLE)
    if not work:  # a fork that the trial has made
        return
    from loaderscope.trials import work_folder

    snapshots = helper.import_safely(TrialModule.SNAPSHOTS.value)
    terms = work_folder.terms(work)
    if terms.route == "replay" and number == terms.loader:
        known = loaders.recognise(loader)
        if _rank() == terms.rank:
            snapshots.hand_over(loader, work, known.framework)
        snapshots.stand_still()  # another rank, which must not train on either


def _rank() -> int:
    import torch.distributed

    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return int(torch.distributed.get_rank()) if is_distributed else loaders._rank(None)
