"""Where the time goes: the lines that a process's fetches spend their time on, from samples of its stack."""

from __future__ import annotations

from dataclasses import dataclass

from loaderscope.captures import naming
from loaderscope.model import words
from loaderscope.model.probes import TakeProfile
from loaderscope.store import requests
from loaderscope.store.reader import NodeFolder, ProcessInfo

HEADINGS = ("Share", "Where", "Of which", "Source")
_PATIENCE = 15.0


@dataclass(frozen=True)
class Timing:
    summary: str
    rows: list[list[str]]


def where_the_time_goes(node: NodeFolder, process: ProcessInfo, seconds: float = 3.0) -> Timing:
    reply = requests.post(node, TakeProfile(seconds), process).wait(seconds + _PATIENCE)
    who = naming.name_of(process).capitalize()
    lasted = words.duration(reply.seconds)
    if not reply.lines or reply.seconds <= 0:
        why = "Its batches were ready ahead of the trainer" if process.role == "worker" else "Choose a worker instead"
        return Timing(f"{who} was not seen fetching in {lasted}. {why}.", [])
    summary = (
        f"{who} spent {reply.fetching_seconds / reply.seconds:.0%} of {lasted} fetching and collating, "
        f"by {words.count(reply.samples, 'sample')} of its stack. The shares are of that part."
    )
    rows = []
    for line in reply.lines:
        transforms = ", ".join(f"{each.name} {each.share:.0%}" for each in line.transforms)
        detail = transforms or (f"most in {line.inside}" if line.inside else "")
        place = naming.place(line.function, line.file, line.line)
        rows.append([f"{line.share:.0%}", place, detail, line.source])
    return Timing(summary, rows)
