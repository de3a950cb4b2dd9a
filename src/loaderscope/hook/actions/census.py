"""Where things could be piling up in this process: the dataset, the running frames, and the user's globals."""

from __future__ import annotations

import sys

from loaderscope.adapters import pytorch
from loaderscope.census import inspection, sizes
from loaderscope.census.survey import take_census
from loaderscope.hook import fetching, frames, garbage, guard
from loaderscope.model.actions import UNSENT_BATCHES, Census, TakeCensus


def answer(request: TakeCensus) -> Census:
    # Every object touched after a fork copies its page, so the sample is small, and the same each time.
    with garbage.not_collected():
        return take_census(_roots(), seconds=0.1, entries=12, most=1500 if guard.is_worker else 20_000, growth=True)


def _roots() -> dict[str, object]:
    roots: dict[str, object] = {}
    for fetcher in list(fetching.fetchers):
        found = {"dataset": vars(fetcher).get("dataset"), "collate_fn": fetcher.timer.collate_fn}
        roots |= found | {"the dataset's iterator": pytorch.stream_of(fetcher)}
    running = frames.running_frames()
    if guard.is_worker:
        variables = inspection.frame_variables(running[-1]) if running else {}
        return {UNSENT_BATCHES: pytorch.unsent_batches(variables)} | roots
    # The user's own variables name a thing best. A framework's `self` comes last.
    for frame in sorted(running, key=lambda frame: not inspection.is_user_file(frame.f_code.co_filename)):
        function, file, _ = frames.position_of(frame)
        for name, value in inspection.frame_variables(frame).items():
            if sizes.is_device_array(value):
                continue  # holding it during the census could cost a job at its GPU's limit its life
            if inspection.is_user_file(file):
                roots.setdefault(f"{name} (in {function})", value)
            elif name == "self" and not pytorch.is_torch_file(file):
                roots.setdefault(type(value).__name__, value)
    return roots | {"__main__": sys.modules["__main__"]}
