"""A node that was recorded without today's filter passes it as it is read."""

from __future__ import annotations

import re

from loaderscope.model.events import CensusEvent, DeathEvent, Event, FindingsEvent, GapEvent, StoredFrame
from loaderscope.store import quotations

_SOURCE = re.compile(r"(?<=\): `).*(?=`\.$)")
_EXCEPTION = re.compile(r"(?<=Error): .*|(?<=Exception): .*", re.DOTALL)


def filter_event(event: Event) -> None:
    match event:
        case DeathEvent():
            filter_frames(event.frames)
        case CensusEvent():
            for holder in event.holders:
                holder.path = quotations.mask_keys(holder.path)
        case GapEvent():
            event.why = _EXCEPTION.sub(".", event.why)
        case FindingsEvent():
            for finding in event.findings:
                finding.culprit = finding.culprit and _sentence(finding.culprit)
                finding.summary = _sentence(finding.summary)
                finding.outlook = finding.outlook and _sentence(finding.outlook)
                finding.evidence = list(map(_sentence, finding.evidence))
                finding.fixes = list(map(quotations.mask_keys, finding.fixes))


def filter_frames(frames: list[StoredFrame]) -> None:
    for frame in frames:
        frame.file = quotations.mask_urls(frame.file)
        frame.source = quotations.mask_line(frame.source)


def _sentence(text: str) -> str:
    return quotations.mask_keys(_SOURCE.sub(lambda source: quotations.mask_line(source[0]), text))
