from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import brentq
from sklearn.metrics import average_precision_score, roc_curve

from evenvoice.metrics.detection import detection_curve, open_set_rate
from evenvoice.metrics.ranking import average_precision


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_eer_and_min_dcf_match_scikit_learns_curve(decimals):
    rng = np.random.default_rng(0)
    targets, impostors = rng.normal(2.5, 1, 300).round(decimals), rng.normal(size=9000).round(decimals)
    alarms, hits, _ = roc_curve([1] * 300 + [0] * 9000, np.r_[targets, impostors], drop_intermediate=False)
    curve = detection_curve(targets, np.array_split(impostors, 7))
    eer = brentq(lambda rate: 1 - rate - np.interp(rate, alarms, hits), 0, 1)
    assert curve.equal_error_rate() == pytest.approx(eer)
    assert curve.min_dcf() == pytest.approx((1 - hits + 99 * alarms).min())


def test_scores_that_all_tie_are_chance():
    curve = detection_curve(np.ones(5), [np.ones(50)])
    assert (curve.equal_error_rate(), curve.min_dcf()) == (0.5, 1)
    assert open_set_rate(np.ones(5), np.full(5, 0.5), np.ones(200), 0.01) == pytest.approx(0.005)


def test_the_open_set_threshold_passes_the_asked_share_of_strangers():
    strangers, own = np.arange(1000.0), np.array([988.5, 989.5, 998.5, 2000, 2000])
    credit = np.array([1, 1, 1, 1, 0])
    assert open_set_rate(own, credit, strangers, 0.01) == pytest.approx(3 / 5)
    assert open_set_rate(own, credit, strangers, 0.001) == pytest.approx(2 / 5)
    assert np.isnan(open_set_rate(own, credit, strangers[1:], 0.001))


def test_average_precision_is_the_mean_over_all_orders_of_ties():
    scores, relevant = np.array([3, 2, 2, 2, 1]), np.array([0, 1, 1, 0, 1], bool)
    orders = [
        average_precision_score(relevant, scores + np.array(order) / 10) for order in permutations(range(5))
    ]
    assert average_precision(scores, relevant) == pytest.approx(np.mean(orders))
    assert np.isnan(average_precision(scores, np.zeros(5, bool)))
