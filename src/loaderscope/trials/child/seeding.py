"""Making passes comparable: the same random state in each, and for a check, one that no worker count can change."""

from __future__ import annotations

import faulthandler
import os
import random
import zlib
from collections.abc import Callable, Collection, Iterator

import numpy as np
import torch

from loaderscope.adapters import pytorch
from loaderscope.model.errors import LoaderscopeError
from loaderscope.trials.work_folder import STACK_SIGNAL


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would reach for the GPU


def seed_each_fetch() -> None:
    """From now on in this process, a batch's random draws depend on its indices alone."""
    method = pytorch.FETCH_BY_INDEX
    fetcher = method.find_owner()
    if fetcher is None:
        raise LoaderscopeError(f"This release of torch has no {method}, so its batches cannot be checked.")
    original = getattr(fetcher, method.name)

    def fetch(self: object, indices: object) -> object:
        # A sampler in this process may draw from the same generators.
        of_python = random.getstate()
        of_numpy = np.random.get_state()
        of_torch = torch.get_rng_state()
        seed_all(zlib.crc32(repr(indices).encode()))
        try:
            return original(self, indices)
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)
            torch.set_rng_state(of_torch)

    setattr(fetcher, method.name, fetch)


class SeededSampler:
    """Gives each epoch an order that does not depend on what the loader drew before."""

    def __init__(self, sampler: Collection[object], generator: torch.Generator | None) -> None:
        self._sampler = sampler
        self._generator = generator
        self.epoch = 0

    def __iter__(self) -> Iterator[object]:
        seed_all(self.epoch)
        if self._generator is not None:
            self._generator.manual_seed(self.epoch)
        yield from self._sampler

    def __len__(self) -> int:
        return len(self._sampler)


def dump_stacks_on_signal(path: str) -> None:
    """So that the supervisor can show where a process was when it had to be stopped, even with the GIL held."""
    faulthandler.register(STACK_SIGNAL, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), all_threads=False)


class WorkerSetup:
    """Runs before the user's `worker_init_fn`, however the worker was started."""

    def __init__(self, original: Callable[[int], object] | None, stacks: str, seeds_fetches: bool) -> None:
        self.original = original
        self._stacks = stacks
        self._seeds_fetches = seeds_fetches

    def __call__(self, worker: int) -> None:
        dump_stacks_on_signal(self._stacks)
        if self._seeds_fetches:
            seed_each_fetch()
        if self.original is not None:
            self.original(worker)
