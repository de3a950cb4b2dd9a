"""In a trial's replay: stop the script where it first iterates the chosen loader, and hand that loader over."""

from __future__ import annotations

import os
from typing import Any

from loaderscope.hook import loaders, trainer
from loaderscope.model import records


def install() -> None:
    if _take_over not in trainer.before_epoch:
        trainer.before_epoch.append(_take_over)


def _take_over(loader: Any, number: int) -> None:
    work = os.environ.get(records.REPLAY_VARIABLE)
    if not work:  # a fork that the trial has made
        return
    from loaderscope.trials import workplace
    from loaderscope.trials.child import factory

    terms = workplace.terms(work)
    if terms.route == "replay" and number == terms.loader:
        known = loaders.recognise(loader)
        if _rank() == terms.rank:
            factory.hand_over(loader, work, known.framework)
        factory.stand_still()  # another rank, which must not train on either


def _rank() -> int:
    import torch.distributed

    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return int(torch.distributed.get_rank()) if is_distributed else loaders._rank(None)
