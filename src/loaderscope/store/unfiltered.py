"""A node that was recorded without today's filter passes it as it is read."""

from __future__ import annotations

import re
from typing import Any

from loaderscope.model.records import Event
from loaderscope.store import quotations, shapes

_SOURCE = re.compile(r"(?<=\): `).*(?=`\.$)")
_EXCEPTION = re.compile(r"(?<=Error): .*|(?<=Exception): .*", re.DOTALL)


def filter_event(event: Event) -> None:
    if event["kind"] == "death":
        filter_frames(event["frames"])
    elif event["kind"] == "census":
        for holder in event["holders"]:
            holder["path"] = quotations.mask_keys(holder["path"])
    elif event["kind"] == "gap":
        event["why"] = _EXCEPTION.sub(".", event["why"])
    elif event["kind"] == "findings":
        for finding in event["findings"]:
            for field in ("culprit", "summary", "outlook"):
                finding[field] = finding[field] and _sentence(finding[field])
            finding["evidence"] = list(map(_sentence, finding["evidence"]))
            finding["fixes"] = list(map(quotations.mask_keys, finding["fixes"]))


def filter_frames(frames: list[dict[str, Any]]) -> None:
    for frame in frames:
        frame["file"] = quotations.mask_urls(frame["file"])
        if shapes.text(frame.get("source")):
            frame["source"] = quotations.mask_line(frame["source"])


def _sentence(text: str) -> str:
    return quotations.mask_keys(_SOURCE.sub(lambda source: quotations.mask_line(source[0]), text))
