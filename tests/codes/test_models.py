import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from evenvoice.codes import scoring
from evenvoice.codes.autoencoder import Recipe, nested_dropout, relaxed_bits, train_autoencoder
from evenvoice.codes.baselines import principal_axes, principal_hyperplanes, random_hyperplanes
from evenvoice.codes.protocol import retrieval_sets
from evenvoice.codes.scoring import Code, top_k_accuracy


@pytest.fixture(scope="module")
def centred():
    points = np.random.default_rng(0).normal(size=(512, 6)) * [8, 5, 3, 1.5, 1, 0.5]
    return (points - points.mean(axis=0)).astype(np.float32)


def test_relaxed_bits_follow_the_papers_formula():
    p, u = 0.7, 0.35
    expected = 1 / (1 + math.exp(-(math.log(u / (1 - u)) + math.log(p / (1 - p))) / 0.1))
    bit = relaxed_bits(torch.logit(torch.tensor(p)), torch.tensor(u), 0.1)
    assert bit.item() == pytest.approx(expected, rel=1e-4)


def test_relaxed_bits_are_on_with_the_logits_probability_and_finite_at_the_ends():
    bits = relaxed_bits(torch.logit(torch.tensor(0.7)), torch.linspace(0, 1, 1001), 0.1)
    assert bits.isfinite().all()
    assert (bits > 0.5).float().mean().item() == pytest.approx(0.7, abs=0.002)


def test_nested_dropout_keeps_a_prefix():
    assert nested_dropout(torch.ones(2, 3), torch.tensor([1, 3])).tolist() == [[1, 0, 0], [1, 1, 1]]


def test_oae_learns_the_principal_axes_in_their_order(centred):
    schedule = {"epochs": 120, "batch_size": 128, "rate_decay": 0.9, "rate_decay_epochs": 5}
    recipe = Recipe(train_bits=3, seed=0, learning_rate=0.03, weight_decay=0, **schedule)
    model = train_autoencoder(centred, recipe, torch.device("cpu"))
    axes = principal_axes(centred)
    assert (np.abs(1 - cdist(model.encoder, axes[:3], "cosine")).diagonal() > 0.98).all()
    error = np.square(centred @ model.encoder.T @ model.decoder - centred).mean()
    assert error == pytest.approx(np.square(centred @ axes[3:].T).sum(axis=1).mean() / 6, rel=0.1)


def test_principal_axes_equal_scikit_learns(centred):
    np.testing.assert_allclose(principal_axes(centred), PCA().fit(centred).components_, atol=1e-4)


def test_lsh_bits_differ_as_often_as_the_angle_says():
    pair = np.array([[1, 0, 0], [math.cos(1), math.sin(1), 0]])
    first, second = Code(random_hyperplanes(20_000, 3, seed=0), binary=True).encode(pair)
    assert (first != second).mean() == pytest.approx(1 / math.pi, abs=0.01)


def test_pca_lsh_ignores_the_later_axes(centred):
    axes = principal_axes(centred)
    np.testing.assert_allclose(principal_hyperplanes(4, axes, seed=0) @ axes[4:].T, 0, atol=1e-5)
    assert principal_hyperplanes(9, axes, seed=0).shape == (9, 6)


@pytest.mark.parametrize("binary", [True, False])
def test_accuracy_in_blocks_equals_a_loop_over_the_queries(synthetic_corpus, monkeypatch, binary):
    monkeypatch.setattr(scoring, "_BLOCK_SCORES", 1)
    task = retrieval_sets(synthetic_corpus(train=10, test=21)).test
    planes = random_hyperplanes(6, 24, seed=0)
    queries, gallery = task.queries @ planes.T, task.gallery @ planes.T
    distances = cdist(queries > 0, gallery > 0, "hamming") if binary else cdist(queries, gallery, "cosine")
    for k, accuracy in top_k_accuracy(Code(planes, binary), task).items():
        hits = [
            np.mean(np.flatnonzero(np.sort(row) == row[target]) < k)
            for row, target in zip(distances, task.targets, strict=True)
        ]
        assert accuracy == pytest.approx(np.mean(hits))
