"""What the hook uses of torch's objects. Only the type checker imports this, so it costs a job nothing."""

from __future__ import annotations

from collections.abc import Callable
from multiprocessing.context import BaseContext
from typing import Protocol

from loaderscope.hook.fetching import Timer


class DataLoader(Protocol):
    dataset: object
    num_workers: int
    multiprocessing_context: BaseContext | None


class LoaderIterator(Protocol):
    _sampler_iter: object
    _task_info: dict[int, tuple[int, ...]]
    _rcvd_idx: int
    _rank: int


class Fetcher(Protocol):
    auto_collation: bool
    collate_fn: Callable[[object], object]
    timer: Timer
    """Ours, once its fetches are timed."""

    def fetch(self, possibly_batched_index: object) -> object: ...


class WorkerInfo(Protocol):
    id: int


class Popen(Protocol):
    """That of `subprocess` or of `multiprocessing`."""

    pid: int
    returncode: int | None
