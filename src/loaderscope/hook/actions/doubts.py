"""For each loader, why each setting that a rule might recommend may change its data."""

from __future__ import annotations

from loaderscope.census import doubts
from loaderscope.census.walker import loader_roots
from loaderscope.hook import garbage, loaders
from loaderscope.model.probes import Doubts, FindDoubts


def answer(request: FindDoubts) -> Doubts:
    found = {}
    with garbage.not_collected():
        for number in loaders.numbers():
            if roots := loader_roots(loaders.by_number(number)):
                # By name, since an ordinary job does not load the fixes. A test ties these to their descriptions.
                found[number] = {
                    "persistent-workers": doubts.about_persistent_workers(roots),
                    "start-method": doubts.about_spawning(roots),
                    "workers": doubts.about_more_workers(roots),
                }
    return Doubts(found)
