"""Whether a variant is better than the unchanged loader. A difference within the noise is no change."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from loaderscope.fixes import registry
from loaderscope.fixes.description import Aim
from loaderscope.model import words
from loaderscope.model.trial_state import DataVerdict, VariantState, VariantVerdict
from loaderscope.model.words import MIB
from loaderscope.trials.judging import projection
from loaderscope.trials.judging.measured import PassResult

TRUSTED_DATA = ("identical", "corrected", "reordered")
_MEMORY_NOISE = 12 * MIB
_MEMORY_SHARE = 0.05
_SPEED_NOISE = 0.1
_SIDE_EFFECT_NOISE = 0.25
_WORTHWHILE_LOSS = 2.0
"""A fix that does what it is for may cost up to this factor elsewhere, and is then said to."""


class Effect(NamedTuple):
    what: Aim
    factor: float
    """Above 1 for a gain."""
    words: str


class Judgement(NamedTuple):
    verdict: VariantVerdict
    why: str


def speed_may_differ(baseline: PassResult, variant: PassResult) -> bool:
    """Only then is it worth running both again, to learn the noise."""
    return _speed([baseline], [variant]) is not None


def judge(baselines: Sequence[PassResult], variants: Sequence[PassResult], data: DataVerdict) -> Judgement:
    """From all passes of the unchanged loader and of the variant. The first of each is the one that is shown."""
    baseline = baselines[0]
    variant = variants[0]
    if data == "different":
        return Judgement("worse", "It changes the data.")
    if baseline.status != "ok":
        ended = {"failed": "failed", "timeout": "hung", "over-memory": "outgrew the cap"}[baseline.status]
        if len(variant.batches) > len(baseline.batches):
            return Judgement(
                "better", f"It read {words.count(len(variant.batches), 'batch')}; the unchanged loader {ended}."
            )
        return Judgement("no-change", f"It did not get as far as the batch at which the unchanged loader {ended}.")
    found = [_memory(baselines, variant), _speed(baselines, variants), _cache(baseline, variant)]
    effects = [effect for effect in found if effect is not None]
    said = [effect.words for effect in effects]
    if baseline.moved and not variant.moved and any(fix.unshares_files for fix in variant.fixes):
        files = words.listing([os.path.basename(path) for path in baseline.moved])
        return Judgement("better", " ".join([f"The workers no longer share their position in {files}.", *said]))
    acts_later = any(fix.acts_from_second_epoch for fix in variant.fixes)
    if not effects and acts_later and not any(batch.epoch for batch in variant.batches):
        untried = "The trial ended within the first epoch, and this variant differs only from the second on."
        return Judgement("no-change", f"{untried} Raise `--batches` and `--seconds` to reach it.")
    if not effects:
        return Judgement("no-change", f"Memory and speed are the same within the noise.{_still_growing(baseline)}")
    aims = _aims(variant)
    gains = [effect for effect in effects if effect.factor > 1]
    losses = [effect for effect in effects if effect.factor < 1]
    worthwhile = any(gain.what in aims for gain in gains) and all(
        loss.factor > 1 / max(_WORTHWHILE_LOSS, *(gain.factor for gain in gains)) for loss in losses
    )
    return Judgement("better" if worthwhile or not losses else "worse", " ".join(said))


def _aims(variant: PassResult) -> set[Aim]:
    return {aim for fix in variant.fixes for aim in fix.aims}


def _still_growing(baseline: PassResult) -> str:
    projected = projection.epoch_total(baseline)
    peak = baseline.total()
    grows = projected is not None and peak is not None and projected[0] > 1.2 * peak
    return " The unchanged loader was still growing, so a longer trial may tell them apart." if grows else ""


def _memory(baselines: Sequence[PassResult], variant: PassResult) -> Effect | None:
    """Compared over the same number of batches."""
    count = min(len(baselines[0].batches), len(variant.batches))
    totals = [each.total(count) for each in baselines if len(each.batches) >= count]
    before = [total for total in totals if total]
    after = variant.total(count)
    if not before or not after:
        return None
    # What the trainer held at the fork is the same in every pass, however large it is.
    added = min(max(sample.added for _, sample in each.samples) for each in (baselines[0], variant))
    noise = max(_MEMORY_NOISE, _MEMORY_SHARE * added, max(before) - min(before))
    if min(before) - noise <= after <= max(before) + noise:
        return _between_peaks(baselines[0], variant, noise)
    way = "falls" if after < before[0] else "rises"
    return Effect("memory", before[0] / after, f"The total {way} from {words.size(before[0])} to {words.size(after)}.")


def _between_peaks(baseline: PassResult, variant: PassResult, noise: float) -> Effect | None:
    """Returning freed memory cannot lower a peak at which that memory is in use."""
    before = baseline.usual_total
    after = variant.usual_total
    is_fair = any(fix.acts_between_peaks for fix in variant.fixes) and len(variant.batches) >= len(baseline.batches)
    if not is_fair or not before or not after or before - after <= noise:
        return None
    said = f"The peak is the same, but the usual total falls from {words.size(before)} to {words.size(after)}."
    return Effect("memory", before / after, said)


def _speed(baselines: Sequence[PassResult], variants: Sequence[PassResult]) -> Effect | None:
    """Every pass of the one must be clear of every pass of the other."""
    variant = variants[0]
    before, after = ([each.rate for each in passes if each.rate] for passes in (baselines, variants))
    if not before or not after:
        return None
    is_aim = "speed" in _aims(variant)
    # Workers deliver in bursts, which a short pass cannot average out.
    bursts = 2 * max(baselines[0].workers, variant.workers, 1)
    noise = 1 + max(
        _SPEED_NOISE if is_aim else _SIDE_EFFECT_NOISE,
        (max(before) / min(before) - 1) / 2,
        bursts / min(len(baselines[0].batches), len(variant.batches)),
    )
    # A fix for memory that seems faster has more likely found the files in the page cache.
    if max(after) >= min(before) / noise and (min(after) <= max(before) * noise or not is_aim):
        return None
    way = "rises" if after[0] > before[0] else "falls"
    said = f"Speed {way} from {rate(before[0])} to {rate(after[0])} batches a second."
    return Effect("speed", min(after) / max(before) if way == "rises" else max(after) / min(before), said)


def _cache(baseline: PassResult, variant: PassResult) -> Effect | None:
    before = baseline.cached_late
    after = variant.cached_late
    if not any(fix.drops_page_cache for fix in variant.fixes) or before is None or after is None:
        return None
    if before - after < max(_MEMORY_NOISE, before / 4):
        return None
    said = f"The cached part of its files falls from {words.size(before)} to {words.size(after)}."
    return Effect("memory", before / max(after, MIB), said)


def rate(value: float | None) -> str:
    if value is None:
        return words.UNKNOWN
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def sweep_of(variants: Sequence[VariantState]) -> list[VariantState]:
    """The variants that differ from the unchanged loader in the number of workers alone, after that loader."""
    swept = [each for each in variants if registry.changes_only_workers(each.fixes)]
    return [variants[0], *swept] if len(swept) > 1 else []


def mark_best(variants: Sequence[VariantState], limit: float) -> None:
    """Of a sweep's settings that fit under the limit, the smallest that is as fast as any within the noise."""
    sweep = sweep_of(variants)
    fitting = [(each, each.batches_per_second) for each in sweep if each.batches_per_second and _fits(each, limit)]
    if fitting:
        enough = max(speed for _, speed in fitting) / (1 + _SPEED_NOISE)
        fast = [each for each, speed in fitting if speed >= enough]
        min(fast, key=lambda each: (each.workers, each.peak_total_bytes)).best = True
    for each in sweep[1:]:
        each.recommended = each.recommended and each.best


def _fits(variant: VariantState, limit: float) -> bool:
    if variant.status != "ok" or not variant.peak_total_bytes or variant.data in ("different", "unverifiable"):
        return False
    return (variant.epoch_total_bytes or [variant.peak_total_bytes])[-1] <= limit
