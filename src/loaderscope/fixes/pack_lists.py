"""pack-lists: move large containers of Python objects into shared memory, where reading does not copy them."""

from __future__ import annotations

import collections
import sys
from collections.abc import Callable, Iterable
from typing import Any

from loaderscope import words
from loaderscope.census import inspection
from loaderscope.errors import LoaderscopeError, UsageError
from loaderscope.fixes import containers, encoding, heap, key_index, stand_ins
from loaderscope.fixes.base import Change, Fix, NotApplicable, Writes
from loaderscope.fixes.containers import Container
from loaderscope.fixes.references import References
from loaderscope.fixes.segment import SegmentWriter

_SAMPLE = 16
_MOST_SWELLING = 3
_MOSTLY_BUFFERS = 100


class PackLists(Fix):
    def examine(self) -> None:
        self.references = References(self.target.roots, self.target.loader)
        found = containers.find(self.references)
        self.named = self._named(found)
        self.target.require_workers()
        large = {container.path for container in containers.worth_packing(found)} | self.named
        self.chosen = [container for container in found if container.path in large]
        self.left: dict[str, list[str]] = collections.defaultdict(list)
        self.to_name: list[str] = []
        # Only a sample for now: in a forked process, looking at every item would copy them all.
        self._weed(
            lambda found: self._obstacle(found) or self._risk(found, containers.sampled_parts(found.place.value))
        )

    def _weed(self, objection: Callable[[Container], str | None]) -> None:
        candidates, self.chosen, self.to_name = self.chosen, [], []
        for container in candidates:
            if reason := objection(container):
                self.left[reason].append(container.path)
            else:
                self.chosen.append(container)
        if not self.chosen:
            raise NotApplicable(" ".join(self._left_alone()) or self._nothing_found())

    def _named(self, found: list[Container]) -> set[str]:
        named = set()
        packed = [Container(place, (place.path,), (), 0, 0) for place in self._already_packed()]
        for name in self.spec.containers:
            matches = {container.path for container in found if container.is_called(name)}
            if not matches and not any(container.is_called(name) for container in packed):
                known = words.listing([container.path for container in found], 5)
                remedy = f"Name one of these: {known}." if known else "It needs no packing."
                dataset = type(self.target.dataset).__name__
                raise UsageError(f"The dataset {dataset} has no large container named {name!r}. {remedy}")
            named |= matches
        return named

    def _already_packed(self) -> list[Any]:
        packed = []
        for place in self.references.objects():
            if issubclass(type(place.value), stand_ins.StandIn):
                packed += self.references.of(place.value)
            elif inspection.is_a(place.value, "pandas", "DataFrame"):
                dtypes = place.value.dtypes.items()
                names = [name for name, dtype in dtypes if str(dtype) in ("packed", "string")]
                packed += [place._replace(path=f"{place.path}[{name!r}]") for name in names]
        return packed

    def _nothing_found(self) -> str:
        if packed := list(dict.fromkeys(place.path for place in self._already_packed())):
            return f"Already packed: {words.listing(packed)}."
        return "The dataset holds no large list, tuple, dict or array of Python objects."

    def _obstacle(self, container: Container) -> str | None:
        """Why the container cannot be packed, even when it is named."""
        place, value = container.place, container.place.value
        if type(value) not in stand_ins.PACKABLE:
            return f"a {type(value).__name__} has behaviour that a packed container lacks"
        if place.link == "root":
            return "it is the dataset itself; pass its DataLoader, or use loaderscope.PackedList"
        if place.link == "column":
            if inspection.is_a(place.parent, "pandas", "DataFrame") and not place.parent.columns.is_unique:
                return "the table has several columns of one name"
        elif not self.references.is_replaceable(value):
            return "it is held where it cannot be replaced, such as in a default argument"
        if self.target.start_method not in (None, "fork") and not self.references.is_pickled(value):
            return "each spawned worker builds it again; keep it in an attribute of the dataset"
        entries = inspection.sample(value, _SAMPLE)
        if isinstance(value, dict) and any(key_index.stable_hash(entry[0]) is None for entry in entries):
            return "its keys cannot be looked up by value"
        try:
            swollen = sum(len(encoding.pickled(entry)) for entry in entries) / len(entries) * len(value)
        except LoaderscopeError:
            return "its items cannot be pickled"
        if swollen > _MOST_SWELLING * container.total_bytes + words.MIB:
            return "its items share objects, and packing would give each item its own copy"
        return None

    def _risk(self, container: Container, items: Iterable[Any]) -> str | None:
        """Why the container is not packed unless it is named, or a probe vouches for it."""
        writes, value = self.target.writes or Writes(), container.place.value
        if container.path in writes.written:
            return writes.written[container.path]
        if container.path in self.named:
            self.to_name.append(container.path)
            return None
        spelled = f"write pack-lists={containers.any_index(container.path)}"
        vouched = container.path in writes.only_read
        if self.target.start_method == "fork" and container.total_bytes > _MOSTLY_BUFFERS * container.object_bytes:
            return "nearly all of it is array data, which forked workers already share"
        if container.library is not None:
            doubt = f"it belongs to {container.library}, which may need the real thing; to pack it anyway, {spelled}"
            # A tokenizer saves its vocabulary as JSON, long after any trial.
            vouched &= container.library != "transformers" and encoding.is_plain(containers.sampled_parts(value))
        elif mutable := type(value) if getattr(value, "ndim", 1) > 1 else containers.mutable_type(items):
            doubt = f"a change to a packed {mutable.__name__} would be lost; if nothing changes the items, {spelled}"
        else:
            return None
        if not vouched:
            return doubt
        self.to_name.append(container.path)
        return None

    def _left_alone(self) -> list[str]:
        return [f"Left {words.listing(paths)}: {reason}." for reason, paths in self.left.items()]

    def apply(self) -> Change:
        self._weed(lambda found: self._risk(found, containers.parts(found.place.value)))
        change = Change(argument=self._names() or None)
        packed, size = self._pack()
        if not packed:
            raise NotApplicable(" ".join(self._left_alone()))
        paths = [path for container, _ in packed for path in container.paths]
        items = sum(inspection.length(container.place.value) or 0 for container, _ in packed)
        change.done.append(f"Packed {words.listing(paths)}: {words.count(items, 'item')} in {words.size(size)}.")
        change.left = self._left_alone()
        if kept := self._swap(packed):
            change.left.append(
                f"Something else still holds the original of {words.listing(kept)}, so its memory is not freed, "
                "and the dataset will not see later changes to it."
            )
        heap.trim()
        return change

    def _pack(self) -> tuple[list[tuple[Container, Any]], int]:
        writer, packed, pending, text_bytes = SegmentWriter("packed"), [], [], 0
        for container in self.chosen:
            value = container.place.value
            text = _columns().as_text(value) if container.place.link == "column" else None
            if text is not None:
                packed.append((container, text))
                text_bytes += text.nbytes
                continue
            try:
                pending.append((container, stand_ins.write(writer, value, container.path)))
            except LoaderscopeError as error:
                if isinstance(error.__cause__, OSError):
                    raise
                self.left["some of its items cannot be pickled"].append(container.path)
        storage = encoding.Storage(writer.seal())
        return packed + [(container, make(storage)) for container, make in pending], writer.size + text_bytes

    def _swap(self, packed: list[tuple[Container, Any]]) -> list[str]:
        """Put the packed containers in place, free the originals, and name those that something else keeps alive."""
        originals = _put_in_place(self.references, packed)
        packed.clear()
        del self.references, self.chosen
        # One reference is the dict's, and one is the argument's.
        return [path for path in originals if sys.getrefcount(originals[path]) > 2]

    def _names(self) -> str:
        """The shortest spelling that packs the same containers outside a trial."""
        skipped = {containers.any_index(path) for paths in self.left.values() for path in paths}
        patterns = [containers.any_index(path) for path in self.to_name]
        shared = {pattern for pattern, times in collections.Counter(patterns).items() if times > 1} - skipped
        names = [pattern if pattern in shared else path for path, pattern in zip(self.to_name, patterns, strict=True)]
        return "+".join(dict.fromkeys(names))


def _put_in_place(references: References, packed: list[tuple[Container, Any]]) -> dict[str, object]:
    originals = {}
    for container, replacement in packed:
        place = container.place
        if place.link == "column":
            _columns().put(place.parent, place.key, replacement)
        else:
            references.replace(place.value, replacement)
            originals[place.path] = place.value
    return originals


def _columns() -> Any:
    from loaderscope.fixes import columns  # imports pandas, which only a dataset that holds a table has loaded

    return columns
