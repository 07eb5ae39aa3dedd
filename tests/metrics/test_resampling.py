import numpy as np
import pytest

from evenvoice.metrics.discrimination import NO_GROUP, Groups, discrimination
from evenvoice.metrics.resampling import (
    interval,
    permutation_floor,
    resampled_category_discrimination,
    resampled_discrimination,
    resamples,
    residual_floor,
)


def literal_discrimination(parts):
    everyone = np.concatenate(parts).mean(axis=0)
    return 2 * np.mean([np.abs(part.mean(axis=0) - everyone) for part in parts], axis=0)


def test_draws_are_seeded_and_take_each_group_once_on_average():
    counts = resamples(12)
    assert counts.shape == (2000, 12)
    assert (counts.sum(axis=1) == 12).all()
    assert counts.mean(axis=0) == pytest.approx(np.ones(12), abs=0.08)
    assert (counts == resamples(12)).all()
    assert (counts != resamples(12, seed=1)).any()


def test_a_group_drawn_twice_is_two_groups():
    random = np.random.default_rng(0)
    codes, values = random.integers(NO_GROUP, 7, size=200), random.normal(size=(200, 2, 3))
    counts = resamples(7, draws=20)
    expected = [
        literal_discrimination([values[codes == code] for code in np.repeat(range(7), draw.astype(int))])
        for draw in counts
    ]
    assert resampled_discrimination(values, Groups(codes), counts) == pytest.approx(np.array(expected))


def test_categories_stay_fixed_while_their_speakers_are_drawn():
    random = np.random.default_rng(0)
    speakers, values = random.integers(5, size=200), random.normal(size=(200, 2))
    categories, counts = np.array([0, 0, 0, 1, 2])[speakers], resamples(5, draws=60)
    found = resampled_category_discrimination(values, Groups(categories), speakers, counts)
    assert np.isnan(found).any()
    for draw, figure in zip(counts, found, strict=True):
        rows = np.repeat(range(200), draw[speakers].astype(int))
        assert figure == pytest.approx(discrimination(values[rows], Groups(categories[rows])), nan_ok=True)


def test_the_interval_holds_95_percent():
    assert interval(np.random.default_rng(0).normal(size=100_000)) == pytest.approx((-1.96, 1.96), abs=0.03)


@pytest.mark.parametrize("sizes", [[10, 15, 200], [80] * 12, [1, 2, 3] * 40, [1, 2, 50]])
def test_the_floor_is_the_mean_under_permutations(sizes):
    random = np.random.default_rng(0)
    codes = np.repeat(range(len(sizes)), sizes)
    values = random.gamma(3, size=(len(codes), 2))
    permuted = [discrimination(random.permutation(values), Groups(codes)) for _ in range(1500)]
    # Clips in no group must not count, however far out they lie.
    floor = permutation_floor(np.vstack([values, [[1e6, np.nan]]]), Groups(np.append(codes, NO_GROUP)))
    assert floor == pytest.approx(np.mean(permuted, axis=0), rel=0.04 if min(sizes) >= 10 else 0.1)


def test_one_group_has_neither_floor_nor_draws():
    values, groups = np.ones((4, 3)), Groups(np.zeros(4, int))
    assert np.isnan(permutation_floor(values, groups)).all()
    assert np.isnan(resampled_discrimination(values, groups, resamples(1, 5))).all()


@pytest.mark.parametrize("sizes", [[80] * 20, [12, 30, 200, 45] * 5, [2, 3, 4] * 30])
def test_the_residual_floor_is_what_an_unbiased_model_scores_whatever_the_bias(sizes):
    random = np.random.default_rng(0)
    codes = np.append(np.repeat(range(len(sizes)), sizes), NO_GROUP)
    groups, noise = Groups(codes), random.normal(0, 0.2, (len(codes), 200))
    noise[-1] = np.nan
    biased = noise + random.normal(0, 0.5, (len(sizes), 200))[codes]
    assert residual_floor(biased, groups) == pytest.approx(residual_floor(noise, groups))
    unbiased = discrimination(noise, groups).mean()
    assert residual_floor(biased, groups).mean() == pytest.approx(unbiased, rel=0.04)


def test_lone_clips_have_no_residual_floor():
    assert np.isnan(residual_floor(np.arange(5.0), Groups(np.arange(5))))
