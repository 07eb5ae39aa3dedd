import numpy as np
import pandas as pd
import pytest

from evenvoice.audit import audit
from evenvoice.audit.clips import AuditedClips
from evenvoice.audit.shrinking import Shrinking, Verdict
from evenvoice.metrics.agreement import ccc

PREDICTED, LABELS = ["valence_pred", "arousal_pred"], ["valence", "arousal"]


def shrunk(table, scale):
    own = table[PREDICTED]
    return table.assign(**(own.mean() + scale * (own - own.mean())))


def moved(table, share):
    """With `share` of each speaker's bias added again."""
    bias = (table[PREDICTED] - table[LABELS].to_numpy()).groupby(table["speaker"]).transform("mean")
    return table.assign(**(table[PREDICTED] + share * bias))


@pytest.fixture
def compare(save):
    return lambda model, baseline: audit(save(model), save(baseline, "baseline.csv")).comparison


def test_the_shrinking_figures_are_those_of_shrunk_predictions(table, save):
    found = audit(save(table))
    for point in found.shrinking:
        actual = audit(save(shrunk(table, point.scale)))
        assert actual.ccc["mean"].value == pytest.approx(point.ccc_share * found.ccc["mean"].value, abs=1e-4)
        assert actual.discrimination["speaker"].predictions["mean"].value == pytest.approx(
            point.discrimination
        )
    assert [point.ccc_share for point in found.shrinking] == [0.99, 0.95, 0.9]


@pytest.mark.parametrize("scale", [1, 0.83, 0.4])
def test_shrinking_does_not_beat_itself(table, compare, scale):
    found = compare(shrunk(table, scale), table)
    assert found.scale == pytest.approx(scale, abs=1e-3)
    assert found.against_shrinking.value == pytest.approx(0, abs=1e-4)
    assert found.verdict == Verdict.UNCLEAR


def test_removing_speakers_bias_beats_it_with_no_credit_for_accuracy(table, compare):
    found = compare(moved(table, -0.5), table)
    assert (found.verdict, found.above_shrinking, found.scale) == (Verdict.BEATS, True, 1)
    assert found.against_shrinking.value == pytest.approx(found.discrimination_change.value)
    assert found.residual_change.high < 0
    assert not found.caveats


def test_a_lower_discrimination_can_still_be_worse_than_shrinking(table, compare):
    found = compare(shrunk(moved(table, 0.5), 0.6), table)
    assert found.discrimination_change.value < 0
    assert found.verdict == Verdict.WORSE


def test_more_accuracy_at_more_discrimination_is_a_trade(table, compare):
    assert compare(table, shrunk(table, 0.5)).verdict == Verdict.TRADE


def test_a_baseline_that_spreads_too_far_is_shrunk_to_its_best(table, compare):
    wide = shrunk(table, 2.5)
    scales = np.linspace(0, 1, 101)
    best = max(scales, key=lambda scale: ccc(table[LABELS], shrunk(wide, scale)[PREDICTED]).mean())
    assert compare(moved(table, -1), wide).scale == pytest.approx(best, abs=0.01)
    found = compare(shrunk(wide, 0.6), wide)
    assert found.ccc_change.low > 0 > found.discrimination_change.high
    assert found.verdict != Verdict.BEATS


def test_erasing_real_differences_is_flagged(table, compare):
    table["valence"] += 0.03 * table["speaker"].str[1:].astype(int)
    accurate = table.assign(valence_pred=table["valence"], arousal_pred=table["arousal"])
    levelled = accurate[PREDICTED] - accurate.groupby("speaker")[PREDICTED].transform("mean")
    found = compare(accurate.assign(**(levelled + accurate[PREDICTED].mean())), accurate)
    assert found.caveats == ["residual D is above the baseline's", "D is below the labels' own"]


def test_no_verdict_from_few_speakers_or_a_useless_baseline(table, compare):
    few = table[table["speaker"] < "s05"]
    assert compare(moved(few, -1), few).verdict == Verdict.FEW
    assert compare(table, shrunk(table, -1)).verdict == Verdict.UNDEFINED


def test_an_equally_good_model_seldom_gets_a_verdict():
    random, speakers = np.random.default_rng(0), np.repeat(range(28), 32)
    verdicts = []
    for _ in range(60):
        labels = random.normal(size=len(speakers))
        shared = 0.7 * labels + random.normal(0, 0.3, 28)[speakers]
        baseline, model = (
            random.normal(shared + random.normal(0, 0.1, 28)[speakers], 0.3)[:, None, None] for _ in range(2)
        )
        clips = AuditedClips(pd.DataFrame({"valence": labels}), pd.DataFrame({"speaker": speakers}), 32)
        verdicts.append(Shrinking(clips, baseline, "speaker").compare(0.8 * model).verdict)
    assert verdicts.count(Verdict.UNCLEAR) >= 53
