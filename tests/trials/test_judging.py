"""Verdicts, verification and projections, on figures that are made up so that the right answer is known."""

import math

import pytest

from loaderscope.model.trial_plan import Plan
from loaderscope.model.trial_state import VariantState
from loaderscope.model.trial_wire import Batch, Order, PreparedLoader
from loaderscope.model.words import MIB
from loaderscope.render.trial import offered_code
from loaderscope.trials.judging import projection, verdicts, verification
from loaderscope.trials.judging.measured import MemorySample, PassResult
from loaderscope.trials.plan import baseline_order

LOADER = PreparedLoader(
    [], None, None, "Data", workers=2, forks=True, iterable=False, epoch_batches=3000, object_bytes=0
)


def outcome(fix=None, *, rate=50, total=500, digests=range(300), copied=None, leaked=None, moved=(), **loader):
    digests = list(digests)
    made = PassResult(Order([fix] if fix else [], len(digests), 6), moved=list(moved))
    made.loader = LOADER._replace(**loader)
    made.batches = [Batch(0, index / rate, digest) for index, digest in enumerate(digests)]
    for count in range(1, len(digests) + 1):
        old, new = (MIB * grow(count) if grow else 0 for grow in (copied, leaked))
        size = total * MIB + old + new
        made.samples.append((count, MemorySample(size, 0, size, ((old + new) / 2,) * 2, 900 * MIB + new, 0)))
    return made


def verdict(baselines, variants, data="identical"):
    return verdicts.judge(baselines, variants, data).verdict


@pytest.mark.parametrize(
    ("fix", "figures", "expected"),
    [
        ("pack-lists", {"total": 300}, "better"),
        ("pack-lists", {"total": 492}, "no-change"),
        ("pack-lists", {"total": 600}, "worse"),
        ("pack-lists", {"rate": 100}, "no-change"),  # a warm page cache is no gain of a memory fix
        ("pack-lists", {"rate": 25}, "worse"),
        ("pack-lists", {"total": 300, "rate": 35}, "better"),
        ("pack-lists", {"total": 450, "rate": 10}, "worse"),
        ("limit-threads", {"rate": 100}, "better"),
        ("limit-threads", {"rate": 53}, "no-change"),
        ("workers=4", {"rate": 90, "total": 600}, "better"),
        ("workers=4", {"total": 600}, "worse"),
        ("workers=1", {"total": 400}, "better"),
        ("workers=1", {"total": 400, "rate": 30}, "worse"),
        ("prefetch=1", {"total": 200}, "better"),
    ],
)
def test_verdict(fix, figures, expected):
    assert verdict([outcome()], [outcome(fix, **figures)]) == expected


def test_speed_that_does_not_repeat_is_noise():
    faster = outcome("limit-threads", rate=70)
    assert verdicts.speed_may_differ(outcome(), faster)
    assert verdict([outcome(), outcome(rate=68)], [faster, faster]) == "no-change"
    assert verdict([outcome(), outcome()], [faster, outcome("limit-threads", rate=51)]) == "no-change"
    assert verdict([outcome(), outcome(rate=51)], [faster, faster]) == "better"


def test_persistent_workers_are_not_judged_within_one_epoch():
    variant = outcome("persistent-workers")
    assert "ended within the first epoch" in verdicts.judge([outcome()], [variant], "identical").why
    variant.batches[-1] = variant.batches[-1]._replace(epoch=1)
    assert "same within the noise" in verdicts.judge([outcome()], [variant], "identical").why


def test_a_few_batches_prove_no_speed():
    few = {"digests": range(8)}
    assert verdict([outcome(**few)], [outcome("limit-threads", rate=65, **few)]) == "no-change"


def test_changed_data_is_worse_whatever_it_saves():
    assert verdict([outcome()], [outcome("pack-lists", total=100)], "different") == "worse"


def test_a_slower_variant_gets_no_credit_for_having_leaked_less():
    leak = {"leaked": lambda count: count}
    assert verdict([outcome(**leak)], [outcome("trim-heap", digests=range(100), **leak)]) == "no-change"


def test_returned_memory_counts_even_under_the_same_peak():
    kept, returned = (
        outcome(leaked=lambda count: 200),
        outcome("trim-heap", leaked=lambda count: 200 * (count % 50 == 0)),
    )
    assert verdict([kept], [returned]) == "better"


def test_verification():
    def verify(variant, again=None, baseline=None):
        baseline = baseline or outcome()
        return verification.verify(baseline, variant, lambda order: again or outcome()).verdict

    other = outcome("pack-lists", digests=range(1, 301))
    assert verify(outcome("pack-lists")) == "identical"
    assert verify(outcome("pack-lists", digests=reversed(range(300)))) == "reordered"
    assert verify(other) == "different"
    assert verify(other, again=outcome(digests=range(2, 302))) == "unverifiable"
    assert verify(outcome("pack-lists", digests=[None] * 300)) == "unverifiable"
    assert verify(other, baseline=outcome(moved=["/data/a.zip"])) == "corrected"
    still_shared = outcome("trim-heap", digests=range(1, 301), moved=["/data/a.zip"])
    assert verify(still_shared, baseline=outcome(moved=["/data/a.zip"])) == "unverifiable"


def test_a_fix_for_a_shared_file_that_reads_something_else_is_not_a_correction():
    def rerun(order):
        return outcome(digests=range(300) if order.fixes == ["workers=0"] else range(5, 305))

    variant = outcome("reopen-files", digests=range(5, 305))
    assert verification.verify(outcome(moved=["/data/a.zip"]), variant, rerun).verdict == "different"


@pytest.mark.parametrize(
    ("growth", "truth"),
    [
        ({}, 500),
        ({"leaked": lambda count: count / 2}, 2000),
        ({"copied": lambda count: -400 * math.expm1(-count / 700), "object_bytes": 200 * MIB}, 894),
        ({"copied": lambda count: count * 400 / 3000, "object_bytes": 200 * MIB}, 900),
        ({"leaked": lambda count: count % 50}, 549),
        ({"leaked": lambda count: 90 * (count == 280)}, 590),
    ],
    ids=["flat", "leak", "shuffled copying", "sequential copying", "restarted workers", "a spike"],
)
def test_projection_brackets_the_truth(growth, truth):
    low, high = (size / MIB for size in projection.epoch_total(outcome(**growth)))
    assert truth * 0.8 < low <= truth * 1.02
    assert truth * 0.98 <= high < truth * 1.2


def test_projection_needs_a_length_and_a_trend():
    assert projection.epoch_total(outcome(epoch_batches=None)) is None
    assert projection.epoch_total(outcome(digests=range(5))) is None
    assert projection.epoch_total(outcome(epoch_batches=300, leaked=lambda count: count)) == [800 * MIB] * 2


@pytest.mark.parametrize(("limit", "best"), [(10_000, 4), (650, 2), (100, None)])
def test_the_sweep_marks_the_fewest_workers_that_are_fast_and_fit(limit, best):
    variants = []
    for workers, rate in ((2, 40), (1, 20), (4, 78), (8, 80)):
        fixes = [f"workers={workers}"] if variants else []
        figures = {"workers": workers, "batches_per_second": rate, "peak_total_bytes": 300 + 100 * workers}
        variants.append(VariantState(fixes=fixes, status="ok", recommended=rate > 40, **figures))
    verdicts.mark_best(variants, limit)
    assert [each.workers for each in variants if each.best] == [best] * bool(best)
    assert [each.workers for each in variants if each.recommended] == [4] * (best == 4)


@pytest.mark.parametrize(
    ("fix", "step", "pause"),
    [("pack-lists", 0.5, 0.02), ("pack-lists", 0.001, 0.001), ("workers=4", 0.5, 0.5), ("workers=4", None, 0)],
)
def test_the_jobs_pace_is_kept_where_timing_is_the_question(fix, step, pause):
    assert baseline_order(Plan(variants=[[fix]], step=step)).pause == pause


def test_what_may_change_the_data_is_never_best_nor_offered():
    doubted = outcome("persistent-workers", doubt="The job may change dataset.epoch.")
    assert verification.verify(outcome(), doubted, lambda order: outcome()).verdict == "unverifiable"
    variants = []
    for workers, data in ((0, "identical"), (2, "unverifiable"), (4, "unverifiable")):
        figures = {"workers": workers, "batches_per_second": 10 + 10 * workers, "peak_total_bytes": 1, "data": data}
        fixes = [f"workers={workers}"] if workers else []
        variants.append(VariantState(fixes=fixes, status="ok", verdict="better", snippet=workers and "code", **figures))
    verdicts.mark_best(variants, 100)
    assert [each.best for each in variants] == [True, False, False]
    assert not any(offered_code(each) for each in variants)


def test_a_streams_first_batches_do_not_vouch_for_more_workers():
    def stream(fix=None):
        return outcome(fix, iterable=True, digests=[[1], [2]])

    assert verification.verify(stream(), stream("workers=4"), lambda order: stream()).verdict == "unverifiable"
