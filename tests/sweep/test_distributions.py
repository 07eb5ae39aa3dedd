"""Distributions in a search space, and the score by which packs are compared."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenvoice.config.space import load_space
from evenvoice.emotion.selection import contenders
from evenvoice.errors import UserError
from evenvoice.report.tuning import front
from evenvoice.results.folder import Trial
from evenvoice.sweep.distributions import Distribution
from evenvoice.sweep.listener import Epoch
from evenvoice.sweep.standing import NO_SCORE, Curves, standing

DATA, RATE = "data.manifest=clips.csv", "emotion.learning_rate={loguniform: [1e-4, 1e-2]}"
SEEDED = settings(max_examples=60, derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["emotion.dropout={uniform: [0, 1]}"], r"emotion.dropout: .*less than 1"),
        (["emotion.batch_size={uniform: [32, 128]}"], "emotion.batch_size: .*fractional part"),
        (["emotion.optimiser={choice: [adam, sgd]}"], "emotion.optimiser: .*sgd"),
        (["emotion.dropout={uniform: [0.5, 0.1]}"], "lower bound first"),
        (["emotion.dropout={uniform: 0.5}"], r"takes the numbers \[low, high\]"),
        (["emotion.dropout={uniform: [0, .inf]}"], r"takes the numbers \[low, high\]"),
        (["emotion.dropout={loguniform: [0, 0.5]}"], "above 0"),
        (["emotion.dropout={quniform: [0.05, 0.5, 0.2]}"], "multiples of a positive step"),
        (["emotion.dropout={choice: []}"], "one or more"),
        (["emotion.dropout={choice: [[0.1, 0.2]]}"], "not a list"),
        (["emotion.dropout={unifrom: [0, 0.5]}"], "no distribution unifrom. Choose from uniform"),
        (["emotion.epochs={randint: [1.5, 4]}"], "whole numbers"),
        (["emotion.dropuot={uniform: [0, 0.5]}"], "Did you mean emotion.dropout"),
        (["emotion.variants={choice: [baseline]}"], "what is compared"),
        (["emotion.ccc_share={uniform: [0.5, 1]}"], "judged by it"),
        (["seeds={randint: [0, 9]}"], "only encoder.layers and the keys of emotion and codes"),
        (["codes.train_bits={randint: [64, 512]}"], "train_bits only to 64"),
        ([RATE, "search.algorithm=grid"], "give it a list"),
        ([RATE, "search.algorithm=bayes"], "search.algorithm: give grid, or random, or optuna"),
        ([RATE, "ray=none"], "ray=none runs only whole grids"),
        ([RATE, "search.samples=100000"], "lower search.samples"),
        (["search.algorithm=optuna"], "nothing to draw"),
    ],
)
def test_a_mistake_in_a_search_is_named_before_any_work(overrides, message):
    with pytest.raises(UserError, match=message):
        load_space("default", [DATA, *overrides])


def test_a_space_is_recorded_as_written_and_extracts_all_that_a_draw_may_need():
    drawn = ["encoder.layers={randint: [2, 5]}", "emotion.length_penalty={choice: [1, 0]}"]
    space = load_space("default", [DATA, RATE, *drawn])
    recorded = space.for_fold("1").model_dump(mode="json")
    assert recorded["emotion"]["learning_rate"] == {"loguniform": [1e-4, 1e-2]}
    assert recorded["encoder"]["layers"] == {"randint": [2, 5]}
    assert space.encoder.layer_sets(12) == [(2,), (3,), (4,)]
    assert space.corpus_settings.needs_copies


@SEEDED
@given(
    kind=st.sampled_from(["uniform", "loguniform"]),
    low=st.floats(1e-6, 1e3),
    ratio=st.floats(1.0001, 1e4),
    seed=st.integers(0, 99),
)
def test_draws_of_lambda_cover_their_range_and_rounding_keeps_them_in_it(kind, low, ratio, seed):
    distribution = Distribution.read(kind, [low, low * ratio])
    values = distribution.spread(10, (seed,))
    assert len(values) >= 8 and values == sorted(values)
    assert low <= values[0] <= distribution.at(0.1) and distribution.at(0.9) <= values[-1] <= low * ratio


@pytest.mark.parametrize(
    ("kind", "arguments", "values"),
    [
        ("randint", [2, 5], [2, 3, 4]),
        ("lograndint", [1, 4], [1, 2, 3]),
        ("qrandint", [16, 48, 16], [16, 32, 48]),
        ("quniform", [0.1, 0.4, 0.1], [0.1, 0.2, 0.3, 0.4]),
        ("choice", ["a", [1, 2], "a"], ["a", [1, 2]]),
    ],
)
def test_a_discrete_distribution_has_tunes_values(kind, arguments, values):
    distribution = Distribution.read(kind, arguments)
    drawn = {repr(one): one for one in map(distribution.at, np.linspace(0, 1, 50).tolist())}
    assert list(drawn.values()) == values and distribution.size == len(values)


def pack(*figures):
    params = {"variant": "fair_speaker", "groups": "speaker", "ccc_share": 0.9}
    return [
        (
            Trial(key=str(at), kind="emotion", params=params, data_fingerprint=""),
            {"valid/ccc": ccc, "valid/discrimination_speaker": unfairness},
        )
        for at, (ccc, unfairness) in enumerate(figures)
    ]


def test_a_fairer_pack_beats_a_more_accurate_one_but_a_collapsed_pack_does_not():
    accurate, fair, collapsed, broken = (
        standing(pack(figures), best_known=0.7).score
        for figures in [(0.7, 0.1), (0.64, 0.08), (0.1, 0.001), (np.nan, 0)]
    )
    assert fair > accurate > collapsed > broken == NO_SCORE
    # The first draw of a search knows no better accuracy, and must not keep a lead for that.
    assert standing(pack((0.1, 0.001))).score < accurate


@SEEDED
@given(st.lists(st.tuples(st.floats(-1, 1), st.floats(0, 1)), min_size=1, max_size=8))
def test_a_packs_leader_is_the_member_that_the_rule_chooses_and_the_front_is_unbeaten(figures):
    ccc, unfairness = np.transpose(figures)
    assert int(standing(pack(*figures)).leader.key) == contenders(ccc, unfairness, 0.9)[0]
    beaten = {one for one in figures if any(a >= one[0] and b <= one[1] for a, b in set(figures) - {one})}
    assert {figures[at] for at in front(ccc, unfairness)} == set(figures) - beaten


def test_a_member_stands_with_the_epoch_that_it_would_keep():
    epochs = pack((0.5, 0.02), (0.7, 0.1), (0.65, 0.07), (0.69, 0.09))
    curves = Curves([epochs[0][0]])
    for number, (_, figures) in enumerate(epochs, 1):
        curves.add(Epoch(number, {"0": figures}))
    assert curves.members() == [(epochs[0][0], epochs[2][1])]
