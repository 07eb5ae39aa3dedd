import doctest
from itertools import permutations

import numpy as np
from sklearn.metrics import top_k_accuracy_score

from evenvoice.metrics import retrieval
from evenvoice.metrics.retrieval import top_k_credit


def test_credit_is_the_mean_over_every_order_of_the_gallery():
    rng = np.random.default_rng(0)
    scores, targets = rng.integers(3, size=(20, 5)), rng.integers(5, size=20)
    expected = [
        [
            np.mean([target in sorted(order, key=lambda j: -row[j])[:k] for order in permutations(range(5))])
            for k in (1, 2, 4)
        ]
        for row, target in zip(scores, targets, strict=True)
    ]
    np.testing.assert_allclose(top_k_credit(scores, targets, (1, 2, 4)), expected)


def test_without_ties_it_equals_scikit_learn():
    rng = np.random.default_rng(1)
    scores, targets = rng.normal(size=(200, 9)), rng.integers(9, size=200)
    expected = [top_k_accuracy_score(targets, scores, k=k) for k in (1, 3, 5)]
    np.testing.assert_allclose(top_k_credit(scores, targets, (1, 3, 5)).mean(axis=0), expected)


def test_equal_scores_give_chance_and_a_large_k_gives_one():
    assert top_k_credit(np.ones((1, 4)), np.array([0]), (1, 4, 9)).tolist() == [[0.25, 1, 1]]


def test_a_nan_score_is_never_a_hit():
    scores = np.array([[np.nan, 0], [0, np.nan], [1, 0]])
    np.testing.assert_array_equal(top_k_credit(scores, np.zeros(3, int), (1,)), [[np.nan], [np.nan], [1]])


def test_the_example_runs():
    assert doctest.testmod(retrieval) == (0, 1)
