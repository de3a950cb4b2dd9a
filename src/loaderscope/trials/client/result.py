"""A trial's result as users get it: the JSON of `try`, the object that `trial()` returns, and the words for both."""

from __future__ import annotations

import dataclasses
import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaderscope.model import words
from loaderscope.model.records import FORMAT
from loaderscope.trials import folder as folders
from loaderscope.trials import protection
from loaderscope.trials.folder import State
from loaderscope.trials.judging import verdicts

HEADINGS = {
    "Variant": "The fixes that were applied together.",
    "Verdict": "Against the unchanged loader. A difference within the noise is no change.",
    "Data": "Whether the batches are the same, by a checksum of each.",
    "Total": "The peak of what the loader's processes need, the trainer included.",
    "Per worker": "The peak private memory of the largest worker.",
    "Full epoch": "The total, projected to the end of an epoch.",
    "Batches/s": "Batches a second, from the first batch on.",
    "First batch": "How long the first batch took.",
}
_ROUTES = {
    "snapshot": "a snapshot of the live process",
    "replay": "a replay of the command",
    "factory": "the factory's loader",
}


@dataclass(frozen=True)
class Variant:
    fixes: list[str]
    status: str
    error: str | None
    verdict: str | None
    peak_total_bytes: int | None
    worker_private_bytes: int | None
    batches_per_second: float | None
    data: str | None
    snippet: str | None
    summary: str | None
    recommended: bool
    best: bool
    batches: int | None
    worker_growth_bytes: int | None
    cached_bytes: int | None
    epoch_total_bytes: list[int] | None
    first_batch_seconds: float | None
    notes: list[str]
    run: str | None


@dataclass(frozen=True, repr=False)
class Trial:
    """What a trial measured. The first variant is the unchanged loader."""

    route: str
    protection: str | None
    open: list[str]
    variants: list[Variant]
    notes: list[str]

    def __repr__(self) -> str:
        rows = [list(HEADINGS), *(cells(vars(each)) for each in self.variants)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        for variant in map(vars, self.variants):
            if said := remarks(variant):
                lines += ["", f"{label(variant)}:", *"\n".join([*said, offered_code(variant) or ""]).splitlines()]
        return "\n".join(map(words.printable, [*lines, "", *self.notes]))

    def _repr_html_(self) -> str:
        def tag(name: str, text: str, style: str = "") -> str:
            return f'<{name} style="text-align: left; {style}">{html.escape(text)}</{name}>'

        head = "".join(tag("th", heading) for heading in HEADINGS)
        rows = "".join(f"<tr>{''.join(tag('td', cell) for cell in cells(vars(each)))}</tr>" for each in self.variants)
        parts = [f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"]
        for variant in map(vars, self.variants):
            if said := remarks(variant):
                parts.append(tag("h4", label(variant)))
                parts += [tag("pre" if "\n" in text else "p", text, "margin: 4px 0") for text in said]
            if code := offered_code(variant):
                parts.append(tag("pre", code, "padding: 8px 12px; background: rgba(138, 145, 156, 0.14)"))
        parts.append(tag("p", " ".join(self.notes), "opacity: 0.7; margin-top: 8px"))
        return f"<div class='tex2jax_ignore'>{''.join(parts)}</div>"


def result_of(folder: Path, state: State) -> Trial:
    names = [field.name for field in dataclasses.fields(Variant)]
    variants = []
    for variant in state["variants"]:
        run = folders.variant_run(folder, variant)
        fields: State = {name: variant[name] for name in names} | {"run": run and str(run)}
        variants.append(Variant(**fields))
    return Trial(
        state["route"], state["protection"], state["open"] or [], variants, [conditions(state), *state["notes"]]
    )


def as_json(trial: Trial) -> dict[str, Any]:
    return {"format": FORMAT} | dataclasses.asdict(trial)


def conditions(state: State) -> str:
    """The route, the protection and the pace."""
    name = state["protection"]
    pause = state["pause_seconds"]
    guarded = f" Protection: {name}; {protection.MEANINGS[name]}." if name in protection.MEANINGS else ""
    if state["open"]:
        guarded += f" {protection.warning(state['open'])}"
    if state["network"]:
        guarded += " The network was allowed."
    pace = f"The loop took {words.duration(pause)} over each batch." if pause else "The loop read as fast as it could."
    return f"Run on {_ROUTES[state['route']]}.{guarded} {pace}"


def label(variant: State) -> str:
    return ", ".join(variant["fixes"]) or "unchanged"


def verdict_word(variant: State) -> str:
    if variant["status"] != "ok":
        return str(variant["status"]).replace("-", " ")
    word = str(variant["verdict"]).replace("-", " ") if variant["fixes"] else ""
    return ", ".join(filter(None, [word, "best" * variant["best"]]))


def cells(variant: State) -> list[str]:
    """A row under HEADINGS."""
    start = [label(variant), verdict_word(variant)]
    if variant["peak_total_bytes"] is None:
        return [*start, *[""] * (len(HEADINGS) - len(start))]
    span = dict.fromkeys(map(words.size, variant["epoch_total_bytes"] or [None]))
    return [
        *start,
        (variant["data"] or "") if variant["fixes"] else "",
        words.size(variant["peak_total_bytes"]),
        words.size(variant["worker_private_bytes"]) if variant["worker_private_bytes"] else "–",
        " to ".join(span),
        verdicts.rate(variant["batches_per_second"]),
        words.duration(variant["first_batch_seconds"]),
    ]


def remarks(variant: State) -> list[str]:
    advice = None
    if variant["verdict"] == "better" and variant["data"] not in verdicts.TRUSTED_DATA:
        advice = "It is not recommended, since its batches could not be verified."
    return list(filter(None, [variant["error"], variant["summary"], advice, *variant["notes"]]))


def offered_code(variant: State) -> str | None:
    """Not for a fix that did harm or nothing, nor for one that may change the data."""
    is_gain = variant["verdict"] == "better" or variant["best"]
    return variant["snippet"] if is_gain and variant["data"] in verdicts.TRUSTED_DATA else None
