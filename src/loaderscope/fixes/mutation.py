"""Finding out whether a dataset changes its containers, by reading batches in a throwaway process.

Watching costs memory and time, so it is kept apart from the runs that a trial measures.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import json
import os
import pickle
import select
import signal
import time
from collections.abc import Iterator
from typing import Any

from loaderscope.census import inspection
from loaderscope.fixes import containers, descriptors, lmdb_handles
from loaderscope.fixes.api import target_of
from loaderscope.fixes.base import Target, Writes
from loaderscope.fixes.containers import Container
from loaderscope.fixes.references import References

_MOST_WATCHED = 20_000
_COLUMN_SAMPLE = 4096
_GRACE_SECONDS = 20
_WRITES = {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort", "fill"}
_WRITES |= {"move_to_end", "popitem", "setdefault", "update"}
_SET_PARENT_DEATH_SIGNAL = 1


class _Watch:
    """Stands in for a container, and remembers how each item looked when it was first read."""

    def __init__(self, original: Any) -> None:
        self._original = original
        self._first_seen: dict[int, tuple[object, bytes]] = {}
        self._replaced = False

    def _seen(self, item: Any) -> Any:
        if id(item) not in self._first_seen and len(self._first_seen) < _MOST_WATCHED:
            self._first_seen[id(item)] = item, _appearance(item)
        return item

    def __getitem__(self, key: Any) -> Any:
        return self._seen(self._original[key])

    def __setitem__(self, key: Any, item: Any) -> None:
        self._replaced = True
        self._original[key] = item

    def __delitem__(self, key: Any) -> None:
        self._replaced = True
        del self._original[key]

    def __len__(self) -> int:
        return len(self._original)

    def __contains__(self, item: object) -> bool:
        return item in self._original

    def __iter__(self) -> Iterator[Any]:
        return iter(self._original) if isinstance(self._original, dict) else map(self._seen, self._original)

    def __getattr__(self, name: str) -> Any:
        self._replaced |= name in _WRITES
        found = getattr(self._original, name)
        if name == "get":
            return lambda *arguments: self._seen(found(*arguments))
        if name in ("values", "items", "copy", "tolist"):  # these hand out items without passing through here
            for item in itertools.islice(found() if name == "items" else containers.parts(self._original), 4096):
                self._seen(item)
        return found

    def verdict(self) -> str | None:
        """How the container was changed, "" if it was only read, or None if it was not used."""
        if self._replaced:
            return "the dataset changes it while it loads batches"
        if any(_appearance(item) != before for item, before in self._first_seen.values()):
            return "the dataset changes its items, and a change to a packed item would be lost"
        return "" if self._first_seen else None


def _appearance(item: object) -> bytes:
    try:
        return pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
    except Exception:  # noqa: BLE001 - the user's class may raise anything, and such items are never packed
        return b""


def probe_writes(loader: Any, batches: int = 200, seconds: float = 2.0) -> Writes:
    """Watch the large containers over some batches. If the dataset raises or hangs, nothing counts as only read."""
    target = target_of(loader)
    references = References(target.roots, target.loader)
    large = containers.worth_packing(containers.find(references))
    if not large:
        return Writes()
    positions = descriptors.positions()
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            descriptors.unshare(positions)
            lmdb_handles.reopen(target.roots)
            with open(writing, "w") as pipe:
                print(json.dumps(_watch(target, references, large, batches, seconds)), file=pipe)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading) as pipe:
            waiting = select.poll()
            waiting.register(pipe, select.POLLIN)
            answer = pipe.readline() if waiting.poll(1000 * (seconds + _GRACE_SECONDS)) else ""
    finally:
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    return _conclude(large, json.loads(answer) if answer.endswith("\n") else {})


def _watch(
    target: Target, references: References, large: list[Container], batches: int, seconds: float
) -> dict[str, str | None]:
    import torch
    from torch.utils.data._utils import worker

    watches = {}
    for container in large:
        value = container.place.value
        watch = watches[container.path] = _Watch(value)
        if container.place.link == "column":
            # pandas cannot hold a stand-in, so a spread of the items is watched in its place.
            for (item,) in inspection.sample(value, _COLUMN_SAMPLE):
                watch._seen(item)
        elif references.is_replaceable(value):
            references.replace(value, watch)
    torch.set_num_threads(1)  # OpenMP's threads did not survive the fork
    workers = max(1, target.loader.num_workers)
    worker._worker_info = worker.WorkerInfo(id=0, num_workers=workers, seed=0, dataset=target.dataset)
    if target.loader.worker_init_fn is not None:
        target.loader.worker_init_fn(0)
    deadline = time.monotonic() + seconds
    loader = target.loader
    fetcher = torch.utils.data._DatasetKind.create_fetcher(
        loader._dataset_kind, loader.dataset, loader._auto_collation, loader.collate_fn, loader.drop_last
    )
    with contextlib.suppress(StopIteration):
        for indices in itertools.islice(loader._index_sampler, batches):
            fetcher.fetch(indices)
            if time.monotonic() > deadline:
                break
    return {path: watch.verdict() for path, watch in watches.items()}


def _conclude(large: list[Container], verdicts: dict[str, str | None]) -> Writes:
    """Sibling datasets run the same code, so what one of them does to a container goes for them all."""
    families: dict[object, str] = {}
    for container in large:
        verdict = verdicts.get(container.path)
        if verdict is not None:
            families[container.family] = families.get(container.family) or verdict
    return Writes(
        {container.path: families[container.family] for container in large if families.get(container.family)},
        frozenset(container.path for container in large if families.get(container.family) == ""),
    )
