import numpy as np
import pytest

from evenvoice.metrics.agreement import ccc
from evenvoice.metrics.moments import Moments, moment_terms


def moments(labels, predictions):
    return Moments.of(moment_terms(labels, predictions).sum(axis=0))


@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize("scale", [1, 0.6, 0])
def test_sums_give_the_ccc_of_shrunk_predictions(offset, scale):
    labels, noise = np.random.default_rng(0).normal(size=(2, 300, 3))
    predictions = labels + noise + 0.3
    shrunk = predictions.mean(0) + scale * (predictions - predictions.mean(0))
    found = moments(labels + offset, predictions + offset)
    assert found.ccc(scale) == pytest.approx(ccc(labels, shrunk), abs=1e-7)
    assert found.spread() == pytest.approx(predictions.std(0) / labels.std(0))
    assert found.bias == pytest.approx((predictions - labels).mean(0))


def test_a_clip_without_a_label_does_not_count():
    found = moments(np.array([0, 1, np.nan]), np.array([0, 0.5, 9]))
    assert found.ccc() == pytest.approx(2 / 3)


def test_a_group_of_equal_constants_is_undefined_whatever_the_rounding():
    values = np.array([0.1] * 7 + [0.9])
    found = Moments.of(moment_terms(values, values)[:7].sum(axis=0))
    assert np.isnan(found.ccc())
    assert np.isnan(found.spread())
