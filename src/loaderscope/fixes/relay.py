"""A multiprocessing context whose DataLoader workers pass their work on to a fresh process from time to time.

The DataLoader sees one worker and one queue throughout, so order, sampler and seeds stay as they were:

1. The trainer puts a `_Handover` on the worker's queue, and starts a successor, which waits.
2. The worker reaches it, flushes its results, sends its random state to the successor, and stops reading the queue.
3. The trainer releases it once all its batches have arrived. Their shared memory is fetched from it until then.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import queue
import threading
from multiprocessing.context import BaseContext
from typing import Any, NamedTuple

from loaderscope.fixes import random_state
from loaderscope.fixes.base import default_start_method
from loaderscope.records import TICKET

_WORKER_LOOP = ("torch.utils.data._utils.worker", "_worker_loop")
# Where these are among the worker loop's arguments.
_DATASET, _TASKS, _RESULTS, _DONE, _COLLATE = 1, 2, 3, 4, 6


class Policy(NamedTuple):
    batches: int
    """A worker loads at least this many."""
    growth: int
    """And as many again, each time that its memory has not yet grown by this much."""
    prefetch: int


class RelayContext(BaseContext):
    def __init__(self, base: Any, policy: Policy) -> None:
        self.base: Any = base.base if isinstance(base, RelayContext) else base
        self.policy = policy

    def adapted(self, base: Any, prefetch: int) -> RelayContext:
        """The same for a loader whose settings have changed."""
        return RelayContext(base, self.policy._replace(prefetch=prefetch))

    @property
    def _name(self) -> str:
        return default_start_method() if self.base is None else str(self.base.get_start_method())

    def Process(self, *, target: Any, args: tuple[Any, ...]) -> Any:
        context = self.base or multiprocessing.get_context()
        if (target.__module__, target.__name__) != _WORKER_LOOP:
            return context.Process(target=target, args=args)
        return _Relay(context, target, args, self.policy)


class _Handover:
    pass


class _Inbox:
    """The worker's end of its queue of tasks."""

    def __init__(self, args: tuple[Any, ...], predecessor: Any, successor: Any, released: Any) -> None:
        self._roots = {"dataset": args[_DATASET], "collate_fn": args[_COLLATE]}
        self._tasks, self._results, self._done = args[_TASKS], args[_RESULTS], args[_DONE]
        self._predecessor, self._successor, self._released = predecessor, successor, released
        self._flushing: threading.Thread | None = None

    def get(self, timeout: float) -> Any:
        """Raising `queue.Empty` lets the worker loop check that the trainer is alive, and call again."""
        if self._predecessor is not None:
            self._take_over(timeout)
        if self._flushing is None:
            task = self._tasks.get(timeout=timeout)
            if not isinstance(task, _Handover):
                return task
            self._results.close()
            self._flushing = threading.Thread(target=self._results.join_thread, daemon=True)
            self._flushing.start()
        if self._successor is not None:
            self._flushing.join(0.05)
            if self._flushing.is_alive() and not self._done.is_set():
                raise queue.Empty
            self._successor.send_bytes(random_state.capture(self._roots))
            self._successor = None
        if not self._released.acquire(timeout=timeout):
            raise queue.Empty
        raise KeyboardInterrupt  # the only way to end the worker loop quietly

    def _take_over(self, timeout: float) -> None:
        if not self._predecessor.poll(timeout):
            raise queue.Empty
        random_state.restore(self._roots, self._predecessor.recv_bytes())
        self._predecessor = None


class _Leg(NamedTuple):
    process: Any
    released: Any
    state: Any
    """The end of the pipe from which its successor reads."""


class _Relay:
    """Stands in for the worker's Process. Whatever is not defined here is that of the current one."""

    def __init__(self, context: Any, target: Any, args: tuple[Any, ...], policy: Policy) -> None:
        self._context, self._target, self._args, self._policy = context, target, args, policy
        # By the time a successor starts, the ticket may be another loader's.
        inherited = multiprocessing.current_process()._config  # type: ignore[attr-defined]
        self._ticket = {TICKET: inherited[TICKET]} if TICKET in inherited else {}
        self._legs: list[_Leg] = []
        self._sent = 0
        self._first_size: int | None = None
        self.daemon = True

    def __getattr__(self, name: str) -> Any:
        legs = vars(self).get("_legs")
        if not legs:
            raise AttributeError(name)
        return getattr(legs[-1].process, name)

    def start(self) -> None:
        self._start_leg(None)
        self._args[_TASKS].put = self._put

    def _start_leg(self, predecessor: Any) -> None:
        state, successor = self._context.Pipe(duplex=False)
        released = self._context.Semaphore(0)
        args = list(self._args)
        args[_TASKS] = _Inbox(self._args, predecessor, successor, released)
        process = self._context.Process(target=self._target, args=args, daemon=True)
        process._config.update(self._ticket)
        with successor:
            process.start()
        self._legs.append(_Leg(process, released, state))
        self._sent, self._first_size = 0, None

    def _put(self, task: Any) -> None:
        tasks = self._args[_TASKS]
        if task is None:  # shutting down
            vars(tasks).pop("put", None)
            for leg in self._legs:
                leg.released.release()
        elif isinstance(task, tuple):
            self._before_task()
        type(tasks).put(tasks, task)

    def _before_task(self) -> None:
        # A worker never has more than `prefetch` tasks outstanding, so by now the first of this leg's has come back.
        if self._sent == self._policy.prefetch:
            self._first_size = _private_bytes(self.pid) if self._policy.growth else None
            for leg in self._legs[:-1]:
                leg.released.release()
        if self._sent > self._policy.prefetch and self._sent >= self._policy.batches and self._has_grown():
            retiring = self._legs[-1]
            self._legs = [leg for leg in self._legs if leg is retiring or leg.process.exitcode != 0]
            self._start_leg(retiring.state)
            retiring.state.close()
            type(self._args[_TASKS]).put(self._args[_TASKS], _Handover())
        self._sent += 1

    def _has_grown(self) -> bool:
        if self._first_size is None:
            return True
        is_due = self._sent % self._policy.batches == 0
        return is_due and (_private_bytes(self.pid) or 0) - self._first_size >= self._policy.growth

    def is_alive(self) -> bool:
        return bool(self._legs[-1].process.is_alive()) and not any(leg.process.exitcode for leg in self._legs)

    def join(self, timeout: float | None = None) -> None:
        for leg in self._legs:
            leg.process.join(timeout)

    def terminate(self) -> None:
        for leg in self._legs:
            leg.process.terminate()


def _private_bytes(pid: int) -> int | None:
    """Not the cheaper RSS, which misses copied pages and a leak into heap that the trainer had freed."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/smaps_rollup") as rollup:
        return next((int(line.split()[1]) * 1024 for line in rollup if line.startswith("Private_Dirty")), None)
    return None
