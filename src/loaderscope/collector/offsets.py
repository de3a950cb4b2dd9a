"""Watching the files that forked workers inherit. If the trainer's offset moves while they read, they share it."""

from __future__ import annotations

import os
import stat

from loaderscope.collector import procfs, shared_memory
from loaderscope.diagnosis.evidence import Loader, MovedFile

_MOST_FILES = 32
_MOST_LOOKS = 240


class Offsets:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._files: dict[int, str] | None = None
        self._offsets: dict[int, int] = {}
        self._fetched = 0.0
        self._looks = 0

    def look(self) -> None:
        loader = self._loader
        workers = [worker for worker in loader.live_workers if worker.fetched or not worker.seen_inside]
        fetched = sum(worker.fetched if worker.hooked else worker.last.all_read for worker in workers)
        if not loader.forks or len(workers) < 2 or self._looks > _MOST_LOOKS:
            return
        if self._files is None:
            self._files = self._inherited(workers[0].pid)
        self._looks += 1
        for descriptor, path in self._files.items():
            place = procfs.position(loader.trainer.pid, descriptor)
            if place is not None:
                moved = self._offsets.get(descriptor, place[0]) != place[0]
                self._offsets[descriptor] = place[0]
                if moved and fetched != self._fetched and self._still_shared(workers[0].pid, descriptor, path):
                    moves = loader.moved_files.get(descriptor, MovedFile(descriptor, path, 0)).moves + 1
                    loader.moved_files[descriptor] = MovedFile(descriptor, path, moves)
        self._fetched = fetched

    def _inherited(self, worker: int) -> dict[int, str]:
        trainer = self._loader.trainer.pid
        theirs = procfs.open_paths(worker)
        named = (self._loader.census or {}).get("files", {})
        found = {}
        for descriptor, path in procfs.open_paths(trainer).items():
            if theirs.get(descriptor) == path and path.startswith("/") and not path.startswith(("/proc", "/sys")):
                status, place = procfs.descriptor_status(trainer, descriptor), procfs.position(trainer, descriptor)
                if status and place and stat.S_ISREG(status.st_mode) and descriptor > 2:
                    is_read = place[1] & os.O_ACCMODE == os.O_RDONLY and not shared_memory.is_shared_memory(path)
                    if is_read or str(descriptor) in named:
                        found[descriptor] = path
        return dict(sorted(found.items(), key=lambda item: str(item[0]) not in named)[:_MOST_FILES])

    def _still_shared(self, worker: int, descriptor: int, path: str) -> bool:
        """Not when the worker has opened the file for itself."""
        trainer = self._loader.trainer.pid
        copies = [list(procfs.open_paths(pid).values()).count(path) for pid in (worker, trainer)]
        # An offset that moves between these reads differs, so a few tries are allowed.
        tries = (procfs.position(worker, descriptor) == procfs.position(trainer, descriptor) for _ in range(50))
        return copies[0] <= copies[1] and any(tries)
