"""The list of fixes, and how they are spelled. The launcher reads it before the job starts, so it imports little."""

from __future__ import annotations

import re
from importlib import import_module
from typing import TYPE_CHECKING, Literal, NamedTuple

from loaderscope.model.errors import UsageError

if TYPE_CHECKING:
    from loaderscope.fixes.base import Fix

START_METHODS = ("fork", "spawn", "forkserver")


class Entry(NamedTuple):
    name: str
    title: str
    why: str
    home: str
    """`module.Class` in this package."""
    argument: Literal["containers", "number", "start-method"] | None = None
    required: bool = False
    least: int = 1
    """The smallest number that the fix takes."""
    needs_loader: bool = False

    @property
    def usage(self) -> str:
        return f"{self.name}={'N' if self.argument == 'number' else 'NAME'}" if self.required else self.name

    def load(self) -> type[Fix]:
        module, name = self.home.split(".")
        found: type[Fix] = getattr(import_module(f"loaderscope.fixes.{module}"), name)
        return found


# In the order of application: the others depend on how many workers there are and how they start.
_ENTRIES = (
    Entry(
        "workers",
        "Number of workers",
        "More workers load faster, and each one costs memory.",
        "settings.Workers",
        argument="number",
        required=True,
        least=0,
        needs_loader=True,
    ),
    Entry(
        "start-method",
        "Start method",
        "Forked workers share the trainer's memory; spawned ones inherit no locks or CUDA state.",
        "settings.StartMethod",
        argument="start-method",
        required=True,
        needs_loader=True,
    ),
    Entry(
        "prefetch",
        "Batches prefetched per worker",
        "Every prefetched batch waits in shared memory.",
        "settings.Prefetch",
        argument="number",
        required=True,
        needs_loader=True,
    ),
    Entry(
        "persistent-workers",
        "Keep workers between epochs",
        "Workers start once, not at every epoch.",
        "settings.PersistentWorkers",
        needs_loader=True,
    ),
    Entry(
        "pack-lists",
        "Convert lists to arrays",
        "Reading a Python object makes a worker copy its page; one packed buffer stays shared.",
        "pack_lists.PackLists",
        argument="containers",
    ),
    Entry(
        "reopen-files",
        "Reopen files per worker",
        "Workers that share one open file move each other's position in it, and read the wrong bytes.",
        "reopen_files.ReopenFiles",
    ),
    Entry(
        "share-arrays",
        "Share arrays with workers",
        "Spawned workers each get a copy of every NumPy array, unless it lies in shared memory.",
        "share_arrays.ShareArrays",
    ),
    Entry(
        "bound-stream",
        "Stream Parquet in small pieces",
        "Hugging Face streaming reads a whole Parquet file ahead in each worker.",
        "bound_stream.BoundStream",
    ),
    Entry(
        "trim-heap",
        "Return freed memory",
        "glibc keeps freed memory for itself until it is asked to give it back.",
        "trim_heap.TrimHeap",
    ),
    Entry(
        "drop-cache",
        "Drop the page cache",
        "Files stay cached after they are read, and some schedulers charge that to the job.",
        "drop_cache.DropCache",
    ),
    Entry(
        "limit-threads",
        "One thread per worker",
        "Each worker's BLAS starts a thread for every core, so the workers fight over the CPU.",
        "limit_threads.LimitThreads",
    ),
    Entry(
        "recycle-workers",
        "Restart workers as they grow",
        "A fresh worker gives back whatever the old one leaked, and carries on with the same batches.",
        "recycle_workers.RecycleWorkers",
        argument="number",
        needs_loader=True,
    ),
)
CATALOGUE = {entry.name: entry for entry in _ENTRIES}


class FixSpec(NamedTuple):
    name: str
    argument: str | None = None

    def __str__(self) -> str:
        return self.name if self.argument is None else f"{self.name}={self.argument}"

    @property
    def entry(self) -> Entry:
        return CATALOGUE[self.name]

    @property
    def containers(self) -> list[str]:
        return _split(self.argument or "", "+")


def parse(text: str) -> list[FixSpec]:
    """Read `pack-lists=dataset.a+dataset.b,workers=4`, keeping the order as written."""
    specs: dict[str, FixSpec] = {}
    for part in _split(text, ",") or [""]:
        spec = _parse_one(part)
        earlier = specs.get(spec.name, spec)
        if spec.entry.argument == "containers":
            spec = FixSpec(spec.name, "+".join(dict.fromkeys(earlier.containers + spec.containers)) or None)
        elif earlier != spec:
            raise UsageError(f"{earlier} and {spec} cannot be combined. Keep one of them.")
        specs[spec.name] = spec
    return list(specs.values())


def _parse_one(text: str) -> FixSpec:
    name, equals, argument = (part.strip() for part in text.partition("="))
    entry = CATALOGUE.get(name)
    if entry is None:
        known = ", ".join(sorted(entry.usage for entry in _ENTRIES))
        raise UsageError(f"There is no fix named {name!r}. The fixes are: {known}.")
    if not equals and not entry.required:
        return FixSpec(name)
    if entry.argument is None:
        raise UsageError(f"{name} takes no value. Write it without {equals + argument!r}.")
    if entry.argument == "number":
        if not re.fullmatch(r"[0-9]{1,9}", argument) or int(argument) < entry.least:
            raise UsageError(f"{name} needs a whole number of {entry.least} or more. Write it like {name}=4.")
        return FixSpec(name, str(int(argument)))
    if entry.argument == "start-method" and argument not in START_METHODS:
        raise UsageError(f"{name} needs one of {', '.join(START_METHODS)}. Write it like {name}=spawn.")
    if not _split(argument, "+"):
        raise UsageError(f"{name}= names no container. Write it like {name}=dataset.annotations.")
    return FixSpec(name, argument)


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets, since a name such as `dataset.table['a,b']` may hold the separator."""
    return [part.strip() for part in re.findall(rf"(?:\[[^\]]*\]|[^{separator}])+", text) if part.strip()]
