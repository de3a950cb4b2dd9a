"""For each loader, why each setting that a rule might recommend may change its data."""

from __future__ import annotations

from loaderscope.census import doubts
from loaderscope.census.walker import loader_roots
from loaderscope.fixes import settings
from loaderscope.hook import garbage, loaders
from loaderscope.model.probes import Doubts, FindDoubts


def answer(request: FindDoubts) -> Doubts:
    found = {}
    with garbage.not_collected():
        for number in loaders.numbers():
            if roots := loader_roots(loaders.by_number(number)):
                found[number] = {
                    settings.PERSISTENT_WORKERS.name: doubts.about_persistent_workers(roots),
                    settings.START_METHOD.name: doubts.about_spawning(roots),
                    settings.WORKERS.name: doubts.about_more_workers(roots),
                }
    return Doubts(found)
