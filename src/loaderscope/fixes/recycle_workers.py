"""recycle-workers: replace a map-style loader's workers in mid-epoch, for leaks that the user cannot mend."""

from __future__ import annotations

from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler, IterableDataset, RandomSampler, SequentialSampler

from loaderscope.fixes.base import Change, Fix, NotApplicable
from loaderscope.fixes.loaders import configure
from loaderscope.fixes.relay import Policy, RelayContext
from loaderscope.model import words

_BATCHES = 32
_SPAWNED_BATCHES = 100  # such a worker takes seconds to start
_GROWTH = 16 * words.MIB


class RecycleWorkers(Fix):
    def examine(self) -> None:
        self.target.require_workers()
        if isinstance(self.target.dataset, IterableDataset):
            raise NotApplicable("A new worker could not go on from where an iterable dataset had got to.")
        if any(cls.__module__.startswith("torchdata") for cls in type(self.target.loader).__mro__):
            raise NotApplicable("A StatefulDataLoader's workers hold checkpoint state, which a restart would lose.")

    def apply(self) -> Change:
        loader = self.target.loader
        if self.spec.argument is None:
            batches = _BATCHES if self.target.start_method == "fork" else _SPAWNED_BATCHES
            policy = Policy(batches, _GROWTH, loader.prefetch_factor, _may_repeat(loader))
            when = f"once it has grown by {words.size(_GROWTH)}, which is checked every {batches} batches"
        else:
            policy = Policy(int(self.spec.argument), 0, loader.prefetch_factor, _may_repeat(loader))
            when = f"after every {words.count(max(policy.batches, policy.prefetch + 1), 'batch')} that it loads"
        configure(loader, multiprocessing_context=RelayContext(loader.multiprocessing_context, policy))
        return Change([f"Each worker is now replaced {when}."])


def _may_repeat(loader: Any) -> bool:
    batcher = loader.batch_sampler
    sampler = batcher.sampler if type(batcher) is BatchSampler else batcher
    sampler = loader.sampler if batcher is None else sampler
    is_once = type(sampler) in (SequentialSampler, RandomSampler, DistributedSampler)
    is_oversampled = getattr(sampler, "replacement", False) or getattr(sampler, "_num_samples", None)
    return bool(loader.persistent_workers or not is_once or is_oversampled)
