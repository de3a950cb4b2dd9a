"""The page cache: it looks like a leak in some tools, and is none."""

from __future__ import annotations

import os
from collections.abc import Iterator

from loaderscope.diagnosis.evidence import Evidence, Loader, Member, Probe, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.model import words
from loaderscope.model.probes import DataFile
from loaderscope.model.words import MIB

_SUSPICIOUS = 48 * MIB
_LEAST = 96 * MIB
_NEAR = 0.85


def _disk_read(member: Member) -> float:
    begun = [row for row in member.rows.items if row.fetched >= 1 or not member.seen_inside]
    if not begun:
        return 0
    forked = member.loader is not None and member.loader.forks and member.seen_inside
    return words.known(begun[-1].disk_read - (0 if forked else begun[0].disk_read)) or 0


def page_cache(evidence: Evidence) -> Iterator[Ruling | Probe]:
    for loader in evidence.loaders:
        readers = loader.workers if loader.settings.num_workers else [loader.trainer]
        read = sum(map(_disk_read, readers))
        live = [reader for reader in readers if reader.ended is None and reader.rows.items]
        if live and (read >= _SUSPICIOUS or live[0].last.cache >= _LEAST):
            yield Probe("files", live[0])
        looks = [reader.results.files for reader in readers if reader.results.files]
        files = max(looks, key=lambda look: look.time).found.files if looks else []
        mapped = sum(file.mapped for file in files)
        if looks and max(read, mapped) >= _LEAST:
            finding = _finding(evidence, loader, files, read, mapped)
            standing = evidence.standing.get(("cache", loader.key))
            if standing is None or standing.severity == "note" or finding.severity != "note":
                yield Ruling(("cache", loader.key), finding)


def _finding(evidence: Evidence, loader: Loader, files: list[DataFile], read: float, mapped: float) -> Finding:
    def cached(file: DataFile) -> float:
        return max(file.mapped, file.cached or 0)

    named = sorted((file for file in files if cached(file) >= max(read, mapped) / 16), key=cached, reverse=True)
    names = [os.path.basename(file.path) for file in named]
    amount = words.size(sum(map(cached, named)) if named else read)
    facts = [f"The loader has read {words.size(read)} from disk."] if read >= _SUSPICIOUS else []
    if mapped >= _SUSPICIOUS:
        facts.append(
            f"{words.size(mapped)} of mapped data files counts in a "
            "loading process's RSS, and not in its private memory."
        )
    facts += [f"{words.size(cached(file))} of {file.path} is cached." for file in named[:3]]
    node = evidence.last
    what = words.listing(names) or "the data that it reads"
    charged = node.total + (
        words.known(node.cache) or 0 if evidence.limit_source == "cgroup" else sum(map(cached, named)) or read
    )
    if evidence.scheduler and evidence.limit_source != "machine" and charged >= _NEAR * node.limit:
        severity = "warning"
        summary = f"With the page cache of {what}, the job is at {words.size(charged)} of its {words.size(node.limit)}."
        outlook = (
            f"The kernel drops this cache when it must, but {evidence.scheduler} may count it and hold or end the job."
        )
    else:
        severity = "note"
        summary = f"The kernel caches {what}: {amount} of page cache. This is not a leak."
        outlook = (
            "The kernel drops it when memory is needed. "
            "Some schedulers and dashboards count it as the job's all the same."
        )
    culprit = ", ".join(names[:3]) or None
    return Finding(
        "page-cache", severity, culprit, summary, tuple(facts), ("drop-cache",), outlook, loader.number, loader.rank
    )
