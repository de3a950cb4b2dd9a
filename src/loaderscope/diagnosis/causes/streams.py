"""An iterable dataset that holds much of its input at once. The growth rule asks here first."""

from __future__ import annotations

import math
import os

from loaderscope.diagnosis import sizing
from loaderscope.diagnosis.culprits import Pile
from loaderscope.diagnosis.evidence import Evidence, Loader, Member
from loaderscope.diagnosis.finding import Finding
from loaderscope.diagnosis.trend import SHORTEST_SECONDS, Trend
from loaderscope.model import words
from loaderscope.model.words import MIB

_LEAST = 80 * MIB
_LEAST_READ = 16 * MIB


def is_buffer(pile: Pile) -> bool:
    return bool(pile.holder.bound) and pile.holder.link == "local"


def buffering(
    evidence: Evidence, worker: Member, loader: Loader, taken: float, moving: Trend, pile: Pile | None
) -> Finding | None:
    rows = worker.rows.items
    if taken < _LEAST or (evidence.now - worker.started < 3 and worker.ended is None):
        return None
    pool = max(words.known(row.arrow_pool) or 0 for row in rows)
    held = [
        holder for result in (worker.first_census, worker.results.census) if result for holder in result.found.holders
    ]
    buffer = max((holder for holder in held if holder.link == "local"), key=lambda holder: holder.bytes, default=None)
    buffer = buffer or (pile.holder if pile and not moving.steady and pile.holder.length else None)
    buffer = buffer if buffer and buffer.bytes >= taken / 4 else None
    peak = max(rows, key=lambda row: words.known(row.anonymous) or 0)
    nearly_full = next((row for row in rows if row.anonymous >= peak.anonymous - taken / 5), peak)
    read = nearly_full.all_read - (rows[0].all_read if math.isnan(worker.read_at_start) else worker.read_at_start)
    later = rows[-1].fetched - nearly_full.fetched
    consumed = (rows[-1].all_read - nearly_full.all_read) / later * nearly_full.fetched if later > 0 else 0
    # Decoded input takes several times its size on disk.
    reads_ahead = (
        read - consumed >= max(_LEAST_READ, taken / 8) and not moving.steady and moving.seconds >= SHORTEST_SECONDS
    )
    settled_buffer = buffer is not None and (
        moving.levelled or buffer.bound or (moving.seconds >= SHORTEST_SECONDS and moving.grown < buffer.bytes / 4)
    )
    if not (pool >= taken / 4 or settled_buffer or reads_ahead):
        return None

    opened = worker.results.files.found.files if worker.results.files else []
    files = [os.path.basename(file.path) for file in opened]
    stages = loader.census.stages if loader.census else []
    facts = [f"{worker.name.capitalize()} took {words.size(taken)} once it began to iterate."]
    if read >= _LEAST_READ and worker.seen_inside:
        facts.append(
            f"It had read {words.size(read)} by the time it had made {words.count(nearly_full.fetched, 'batch')}."
        )
    if pool >= _LEAST_READ:
        facts.append(f"Arrow's pool, where decoded input waits, held up to {words.size(pool)}.")
    if buffer is not None:
        facts.append(
            f"`{buffer.path}` holds {words.count(buffer.length or 1, 'item')}, about {words.size(buffer.bytes)}."
        )
        culprit: str | None = buffer.path
        where = f", in `{culprit}`"
        advice = "Make that buffer smaller, or fill it before samples are decoded."
    elif len(files) > 1:
        mixers = [stage for stage in stages if "shuffl" in stage.lower()]
        culprit = f"{len(files)} files read at once{' to shuffle' * bool(mixers)}: {words.listing(sorted(files))}"
        facts.append(f"It has {len(files)} files open at once" + (f", under the stage {mixers[0]}." if mixers else "."))
        where = f", from {len(files)} files"
        advice = (
            "Read fewer files at once: "
            "in Hugging Face datasets, `shuffle(max_buffer_input_shards=1)`, which changes the order."
        )
    else:
        culprit = next(iter(files), None)
        where = f" of {culprit}" if files else ""
        advice = "Read in smaller pieces, such as one row group at a time."
    workers = loader.settings.num_workers
    outlook = (
        f"That is {words.size(taken * workers)} for {words.count(workers, 'worker')}. "
        "It follows the size of what is read at once, not the length of the job."
    )
    outlook += f"{sizing.fit_sentence(evidence, loader, peak.private)} {advice}"
    summary = f"Each worker reads ahead and holds {words.size(taken)}{where}."
    # The toggle applies to Parquet alone, so it is offered only where one is open.
    fixes = ("bound-stream",) if any(name.endswith(".parquet") for name in files) else ()
    return Finding(
        "stream-buffer", "warning", culprit, summary, tuple(facts), fixes, outlook, loader.number, loader.rank
    )
