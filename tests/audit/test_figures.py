import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr, wasserstein_distance

from evenvoice.audit import audit
from evenvoice.metrics.resampling import resamples


def literal_ccc(table, target="valence"):
    y, p = table[target], table[f"{target}_pred"]
    return 2 * np.cov(y, p, ddof=0)[0, 1] / (np.var(y) + np.var(p) + (y.mean() - p.mean()) ** 2)


def literal_discrimination(values, groups):
    return 2 * (values.groupby(groups).mean() - values.mean()).abs().mean()


@pytest.mark.parametrize("column", ["speaker", "gender"])
def test_every_figure_matches_its_formula(table, save, column):
    found = audit(save(table))
    y, p, groups = table["valence"], table["valence_pred"], table[column]
    own, service = found.discrimination[column], found.groups[column]
    ccc = table.groupby(column).apply(literal_ccc)
    bias = (p - y).groupby(groups).mean()
    decile = 2 if column == "speaker" else 1
    expected = [
        (found.ccc, literal_ccc(table)),
        (found.spread, p.std() / y.std()),
        (own.predictions, literal_discrimination(p, groups)),
        (own.labels, literal_discrimination(y, groups)),
        (own.residuals, literal_discrimination(p - y, groups)),
        (service.wasserstein, 2 * p.groupby(groups).apply(wasserstein_distance, p).mean()),
        (service.labels_wasserstein, 2 * y.groupby(groups).apply(wasserstein_distance, y).mean()),
        (service.ccc_gap, ccc.max() - ccc.min()),
        (service.worst_decile_ccc, np.sort(ccc)[:decile].mean()),
        (service.worst_decile_bias, np.sort(bias.abs())[-decile:].mean()),
    ]
    assert [figure["valence"].value for figure, _ in expected] == pytest.approx(
        [value for _, value in expected]
    )
    members = service.members.set_index("name")
    assert members["ccc"].is_monotonic_increasing
    assert members["ccc/valence"].to_dict() == pytest.approx(ccc.to_dict())
    assert members["bias/valence"].to_dict() == pytest.approx(bias.to_dict())
    assert members["clips"].to_dict() == groups.value_counts().to_dict()
    assert found.ccc["mean"].value == pytest.approx((literal_ccc(table) + literal_ccc(table, "arousal")) / 2)
    random = np.random.default_rng(0)
    permuted = [literal_discrimination(p, random.permutation(groups.to_numpy())) for _ in range(400)]
    assert own.floor["valence"].value == pytest.approx(np.mean(permuted), rel=0.1)


def test_rank_correlation_is_spearmans_of_the_speakers_means(table, save):
    means = table.groupby("speaker")[["valence", "valence_pred"]].mean()
    found = audit(save(table)).groups["speaker"].rank_correlation["valence"]
    assert found.value == pytest.approx(spearmanr(means["valence"], means["valence_pred"]).statistic)


def test_intervals_resample_whole_speakers(table, save):
    parts = [part.to_numpy() for _, part in table.groupby("speaker")[["valence", "valence_pred"]]]
    samples = []
    for counts in resamples(20):
        drawn = [parts[at] for at in np.repeat(range(20), counts.astype(int))]
        y, p = np.concatenate(drawn).T
        unfairness = 2 * np.mean([abs(part[:, 1].mean() - p.mean()) for part in drawn])
        samples.append([literal_ccc({"valence": y, "valence_pred": p}), unfairness])
    found = audit(save(table))
    figures = found.ccc["valence"], found.discrimination["speaker"].predictions["valence"]
    ends = [[figure.low for figure in figures], [figure.high for figure in figures]]
    assert np.array(ends) == pytest.approx(np.percentile(samples, [2.5, 97.5], axis=0))


def test_a_perfect_model_scores_the_labels_own_discrimination(table, save):
    found = audit(save(table.assign(valence_pred=table["valence"])))
    own = found.discrimination["speaker"]
    assert own.predictions["valence"] == own.labels["valence"]
    assert own.residuals["valence"].high == 0
    assert found.ccc["valence"].low == pytest.approx(1)


def test_an_empty_cell_costs_only_its_own_target(table, save):
    gaps = table.copy()
    gaps.loc[::9, "valence"] = gaps.loc[::31, "valence_pred"] = np.nan
    gaps.loc[gaps["speaker"] == "s19", "valence"] = np.nan
    found, whole, dropped = (audit(save(own)) for own in (gaps, table, gaps.dropna()))
    for target, other in ("arousal", whole), ("valence", dropped):
        assert found.ccc[target].value == pytest.approx(other.ccc[target].value)
        for part, figure in ("discrimination", "residuals"), ("groups", "wasserstein"), ("groups", "ccc_gap"):
            mine, theirs = (getattr(getattr(own, part)["speaker"], figure)[target] for own in (found, other))
            assert mine.value == pytest.approx(theirs.value)
    assert f"valence leaves out {len(table) - len(gaps.dropna())} of 990" in found.notes[0]


def test_labels_may_have_any_scale(table, save):
    numeric = table.select_dtypes("number")
    unit, ratings = audit(save(table)), audit(save(table.assign(**(4 + 3 * numeric))))
    assert ratings.ccc["mean"].low == pytest.approx(unit.ccc["mean"].low)
    assert ratings.discrimination["speaker"].predictions["mean"].value == pytest.approx(
        3 * unit.discrimination["speaker"].predictions["mean"].value
    )
    assert not ratings.notes
    assert "same scale" in audit(save(table.assign(valence=4 + 3 * table["valence"]))).notes[0]


def test_small_groups_are_counted_and_listed_but_not_scored(table, save):
    found = audit(save(table), min_clips=45)
    large = table[table["speaker"] >= "s05"]
    own = found.discrimination["speaker"]
    assert (own.groups, own.left_out) == (15, 5)
    assert own.predictions["valence"].value == pytest.approx(
        literal_discrimination(large["valence_pred"], large["speaker"])
    )
    assert found.groups["speaker"].members["scored"].tolist() == [True] * 15 + [False] * 5


def test_seeds_average_their_figures_not_their_predictions(table, save):
    other = table.assign(valence_pred=-table["valence_pred"])
    found = audit([save(table), save(other.sample(frac=1, random_state=0), "other.csv")])
    assert found.ccc["valence"].value == pytest.approx((literal_ccc(table) + literal_ccc(other)) / 2)
    assert found.discrimination["speaker"].predictions["valence"].value == pytest.approx(
        literal_discrimination(table["valence_pred"], table["speaker"])
    )


def test_row_order_changes_nothing(table, save):
    clips = pd.DataFrame(table.drop(columns="speaker"))
    assert audit(save(clips)).to_json() == audit(save(clips.sample(frac=1, random_state=0))).to_json()
