import audmetric
import numpy as np
import pandas as pd
import pytest

from evenvoice.metrics.agreement import ccc
from evenvoice.metrics.discrimination import Groups, discrimination


@pytest.mark.parametrize("seed", range(10))
def test_ccc_equals_audmetrics(seed):
    random = np.random.default_rng(seed)
    labels = random.uniform(-1, 1, (random.integers(2, 200), 3))
    predictions = random.normal() * labels + random.normal(0.2, 0.3, labels.shape)
    expected = [audmetric.concordance_cc(*pair) for pair in zip(labels.T, predictions.T, strict=True)]
    assert ccc(labels, predictions) == pytest.approx(expected)


def test_ccc_of_constants():
    assert np.isnan(ccc(np.full(7, 0.1), np.full(7, 0.1)))
    assert ccc(np.arange(7), np.full(7, 0.1)) == pytest.approx(0)


@pytest.mark.parametrize("seed", range(10))
def test_discrimination_equals_the_papers_equation(seed):
    random = np.random.default_rng(seed)
    names = random.choice(["a", "b", "c", "rare", None], 200, p=[0.4, 0.3, 0.2, 0.03, 0.07])
    values = random.normal(size=200)
    subsets = [[v for v, name in zip(values, names, strict=True) if name == group] for group in "abc"]
    everyone = [value for subset in subsets for value in subset]
    expected = 2 / 3 * sum(abs(sum(everyone) / len(everyone) - sum(s) / len(s)) for s in subsets)
    groups = Groups.of(pd.Series(names), min_clips=20)
    assert discrimination(values, groups) == pytest.approx(expected)
    assert groups.left_out == 1


@pytest.mark.parametrize("codes", [[0, 0, 0], [-1, -1, -1]])
def test_discrimination_needs_two_groups(codes):
    assert np.isnan(discrimination(np.ones((3, 2)), Groups(np.array(codes)))).all()
