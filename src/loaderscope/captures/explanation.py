"""What memray saw beside what the process really grew by, and why the two differ."""

from __future__ import annotations

from typing import NamedTuple

from loaderscope.model import words
from loaderscope.model.captures import MEASURES, CaptureInfo, CaptureSummary, Measure

_NOTABLE = words.MIB
_MANY_OBJECTS = 10_000
_BEFORE = "memray shows only what was allocated during the capture."
_ENDINGS = {
    "cancelled": "it was cancelled",
    "size": "it reached its size limit",
    "exited": "the process exited, as workers do at the end of an epoch",
    "killed": "the process was killed or crashed",
    "stopped": "the recording stopped",
    "unanswered": "the process stopped answering",
}


class Explanation(NamedTuple):
    summary: str
    evidence: tuple[str, ...]
    growth: int | None


def partial(about: CaptureInfo) -> str | None:
    """Why a capture is shorter than was asked, as a sentence."""
    if about.ended == "time":
        return None
    lasted = words.duration(about.seconds)
    asked = words.duration(about.asked_seconds)
    return f"Partial capture, {lasted} of {asked}: {_ENDINGS.get(about.ended or '', 'it ended early')}."


def growth_measure(*, is_worker: bool) -> Measure:
    """The trainer's private memory also rises when its workers copy pages, which is no growth of its own."""
    return "private" if is_worker else "anonymous"


def _change(about: CaptureInfo, measure: Measure) -> float | None:
    known = list(about.series(measure).values())
    return float(known[-1] - known[0]) if len(known) > 1 else None


def explain(about: CaptureInfo, stacks: CaptureSummary, *, is_worker: bool) -> Explanation:
    samples = about.samples
    who = "the worker" if is_worker else "the trainer"
    measure = growth_measure(is_worker=is_worker)
    growth = _change(about, measure)
    held = _held_when_last_measured(about, stacks)
    seconds = words.duration(samples[-1].seconds if samples else None)
    evidence = []
    if growth is None:
        summary = f"memray saw {words.size(held)} still held. How much {who} grew meanwhile could not be measured."
        evidence.append(f"{_BEFORE} Copy-on-write, files mapped earlier and freed heap never appear.")
    elif growth < _NOTABLE:
        grew = f"grew by only {words.size(growth)}" if growth > 0 else "did not grow"
        summary = f"{who.capitalize()} {grew} in these {seconds}, and memray saw {words.size(held)} still held."
        size = words.size(samples[-1].of(measure))
        evidence.append(
            f"That does not mean all is well. {_BEFORE} The {size} that {who} holds came earlier, "
            "and slow growth needs a longer capture."
        )
    else:
        figures = f"{who} grew by {words.size(growth)} in {seconds}, and memray saw {words.size(held)} still held."
        unseen = [] if held >= 0.7 * growth else _unseen(about, growth - held, is_worker)
        evidence += [sentence for sentence, _ in unseen]
        if not unseen:
            summary = f"Allocation explains the growth: {figures}"
        elif held >= 0.3 * growth:
            summary = f"The flamegraph explains only part of the growth: {figures}"
        elif any(is_allocation for _, is_allocation in unseen):
            summary = f"The flamegraph misses most of the growth: {figures}"
        else:
            summary = f"The growth is not allocation: {figures}"
    if growth is not None and held > 1.3 * max(growth, 0) + _NOTABLE:
        evidence.append(
            "More is held than was gained. memray counts memory that replaces older memory or reuses freed heap, "
            "batches on their way, and mappings whose pages were never touched."
        )
    if abs(stacks.held.bytes - held) > _NOTABLE:
        evidence.append(
            f"These figures are from the last measurement of {who}. The flamegraph and the lines go on to its end, "
            f"when {words.size(stacks.held.bytes)} was held."
        )
    evidence += _asides(about, stacks)
    return Explanation(summary=summary, evidence=tuple(evidence), growth=None if growth is None else round(growth))


def _held_when_last_measured(about: CaptureInfo, stacks: CaptureSummary) -> int:
    """A process that ended was last measured a little before, and the two figures must cover the same seconds."""
    if about.ended in ("exited", "killed") and len(about.samples) > 1:
        until = about.samples[-1].seconds
        nearest = min(stacks.curve, key=lambda point: abs(point.seconds - until), default=None)
        return nearest.heap if nearest else 0
    return stacks.held.bytes


def _unseen(about: CaptureInfo, missing: float, is_worker: bool) -> list[tuple[str, bool]]:
    """Each measured cause of growth that memray did not show, and whether that cause is allocation after all."""
    moved = {measure: _change(about, measure) or 0 for measure in MEASURES}
    copied = min(missing, moved["private"] - moved["anonymous"]) if is_worker else 0
    causes = []
    if copied > missing / 4:
        sentence = (
            f"{words.size(copied)} of pages inherited from the trainer became the worker's own. That is "
            "copy-on-write, which allocates nothing: reading a Python object writes to its page. "
            "`loaderscope report` names the container."
        )
        causes.append((sentence, False))
    if moved["malloc_free"] > missing / 4:
        sentence = (
            f"malloc's free heap rose by {words.size(moved['malloc_free'])}: memory that was freed, "
            "but not given back to the system. The fix `trim-heap` returns it."
        )
        causes.append((sentence, False))
    if moved["arrow_pool"] > missing / 4:
        causes.append((f"Arrow's pool grew by {words.size(moved['arrow_pool'])}, which memray may not see.", True))
    if moved["python_blocks"] > max(_MANY_OBJECTS, missing / 2000) and not about.python_allocators:
        sentence = (
            f"There are {moved['python_blocks']:,.0f} more small Python objects, which fill pools that were allocated "
            "earlier. Capture with Python allocators traced to see their lines."
        )
        causes.append((sentence, True))
    unexplained = (
        f"Nothing measured accounts for the other {words.size(missing)}. It may be first writes to an array that was "
        "allocated earlier, or a library that takes memory from the kernel by itself."
    )
    return causes or [(unexplained, True)]


def _asides(about: CaptureInfo, stacks: CaptureSummary) -> list[str]:
    asides = []
    if about.batches == 0:
        asides.append("The process handled no batch during the capture. `loaderscope stacks` shows what it does.")
    if (cache := _change(about, "cache") or 0) > 8 * _NOTABLE:
        asides.append(
            f"Pages of mapped files rose by {words.size(cache)}. They raise RSS but are cache, which the kernel can "
            "drop, and reading them allocates nothing."
        )
    nameless = sum(line.bytes for line in stacks.held.lines if not stacks.frames[line.frame].file)
    if nameless > max(_NOTABLE, stacks.held.bytes / 4):
        arrow = _change(about, "arrow_pool") or 0
        whose = f"Arrow's pool grew by {words.size(arrow)}." if arrow > _NOTABLE else "Native frames show whose it is."
        asides.append(f"{words.size(nameless)} was allocated by threads that run no Python. {whose}")
    return asides
