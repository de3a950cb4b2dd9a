"""A trial's errors and notes can quote samples and secrets. Its folder gets their gist, and its user the whole."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from loaderscope.store import private, quotations

State = dict[str, Any]
_FIELDS = ("error", "notes", "summary", "snippet", "fixes")
_LONGEST_TEXT = 6000
_WITHHELD = "The full error is kept only for the user who ran the trial."
_OUR_OPENING = re.compile(r"The (?:command|factory|job|loader|process|snapshot|trial)[\w ',:]*\.(?=\s|$)")


def storable(state: State) -> State:
    return _storable_part(state) | {"variants": [_storable_part(variant) for variant in state["variants"]]}


def whole(state: State) -> list[State]:
    """The texts of the trial, and then those of each variant."""
    parts = [state, *state["variants"]]
    return [{field: _shortened(part[field]) for field in _FIELDS if field in part} for part in parts]


def keep(folder: Path, texts: list[State]) -> None:
    private.write(f"trial-{folder.name}", {"texts": texts})


def restored(folder: Path, stored: State) -> State:
    """In full for the user who ran the trial. Anyone else gets the gist, also of a trial that was stored whole."""
    state = storable(stored)
    kept = private.read(f"trial-{folder.name}") or {"texts": []}
    for part, texts in zip([state, *state["variants"]], kept["texts"], strict=False):
        part.update(texts)
    return state


def _storable_part(part: State) -> State:
    stored = dict(part)
    for field in ("error", "summary"):
        if part.get(field):
            stored[field] = quotations.mask_quoted(part[field][-_LONGEST_TEXT:])
    if part["error"] and part["status"] == "failed":
        stored["error"] = _gist(part["error"])
    elif part["error"] and part["error"].startswith("Traceback"):  # where it hung or grew, and then our sentence
        ending = quotations.mask_quoted(part["error"].rpartition("\n")[2])
        stored["error"] = "\n".join([*quotations.outline(part["error"])[-40:], ending])
    stored["notes"] = [quotations.mask_quoted(note[-_LONGEST_TEXT:]) for note in part["notes"]]
    if "fixes" in part:
        stored["fixes"] = [quotations.mask_keys(fix) for fix in part["fixes"]]
        stored["snippet"] = part["snippet"] and quotations.mask_keys(part["snippet"])
    return stored


def _gist(error: str) -> str:
    opening = _OUR_OPENING.match(error)
    if opening is not None and opening[0] == error:
        return error
    return "\n".join([opening[0] if opening else "It failed.", *quotations.outline(error)[-40:], _WITHHELD])


def _shortened(text: str | list[str] | None) -> str | list[str] | None:
    if isinstance(text, list):
        return [each[-_LONGEST_TEXT:] for each in text]
    return text and text[-_LONGEST_TEXT:]
