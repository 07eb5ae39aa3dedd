import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from evenvoice.metrics.discrimination import NO_GROUP, Groups
from evenvoice.metrics.distributions import distribution_gap


@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize("groups", [3, 120])
def test_the_gap_is_twice_the_mean_distance_to_all(groups, decimals):
    random = np.random.default_rng(0)
    codes = random.integers(NO_GROUP, groups, size=300)
    values = random.normal(codes % 3, 1 + codes % 2).round(decimals)
    distances = [
        wasserstein_distance(values[codes == code], values[codes != NO_GROUP])
        for code in set(codes) - {NO_GROUP}
    ]
    assert distribution_gap(values, Groups(codes)) == pytest.approx(2 * np.mean(distances))


def test_for_two_groups_it_is_the_distance_between_them():
    values, codes = np.random.default_rng(0).normal(size=100), np.repeat([0, 1], [17, 83])
    assert distribution_gap(values, Groups(codes)) == pytest.approx(
        wasserstein_distance(values[:17], values[17:])
    )
