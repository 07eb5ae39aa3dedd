from dataclasses import replace

import hdbscan
import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from evenvoice.clustering.density import density_clusters, spanning_tree
from evenvoice.clustering.pseudo_speakers import ClusterSettings, find_pseudo_speakers
from evenvoice.store.embeddings import read_embeddings

PAPER = ClusterSettings(method="hdbscan")


def stock_clustering(training_vectors, vectors):
    points = PCA(0.8, svd_solver="full").fit(training_vectors).transform(vectors)
    labels = hdbscan.HDBSCAN(32, 4, approx_min_span_tree=False).fit_predict(points)
    noise = labels < 0
    centres = [points[labels == label].mean(axis=0) for label in range(labels.max() + 1)]
    labels[noise] = cdist(points[noise], centres, "cosine").argmin(axis=1)
    return labels, noise


@pytest.mark.parametrize("count", [6, 256, 257, 600])
def test_the_tree_is_the_minimum_one_under_mutual_reachability(count):
    points = np.random.default_rng(count).normal(size=(count, 7)).astype(np.float32)
    distances = cdist(points, points)
    cores = np.sort(distances, axis=1)[:, 4]
    reachability = np.maximum(distances, np.maximum.outer(cores, cores))
    sources, targets, lengths = spanning_tree(points, 4)
    np.testing.assert_allclose(lengths, reachability[sources, targets], rtol=1e-5)
    np.testing.assert_allclose(np.sort(lengths), np.sort(minimum_spanning_tree(reachability).data), rtol=1e-5)


def test_it_equals_stock_parts_with_pca_fitted_on_train(synthetic_voices):
    voices = synthetic_voices([140, 120, 200, 90, 160, 12, 8, 5, 100, 110], noise=0.7)
    voices = replace(voices, splits=np.where(np.arange(len(voices)) % 2, "train", "test"))
    found = find_pseudo_speakers(voices, PAPER)
    for split in ("train", "test"):
        rows = voices.splits == split
        labels, noise = stock_clustering(voices.vectors[voices.splits == "train"], voices.vectors[rows])
        assert adjusted_rand_score(labels, found.labels[rows]) > 0.99
        assert noise.any()
        assert (noise != found.reassigned[rows]).mean() < 0.01


def test_many_copies_of_a_clip_stay_connected():
    points = np.repeat(np.eye(3, dtype=np.float32), 40, axis=0)
    assert adjusted_rand_score(np.arange(120) // 40, density_clusters(points, 32, 4)) == 1


def test_all_noise_is_one_cluster(synthetic_voices):
    found = find_pseudo_speakers(synthetic_voices([1] * 100), PAPER)
    assert not found.labels.any()
    assert found.reassigned.all()


def test_it_equals_stock_parts_on_real_speech(shared):
    crema = read_embeddings(shared / "data/embeddings/crema-d.npz")
    test, found = crema.splits == "test", find_pseudo_speakers(crema, PAPER)
    ours, our_noise = found.labels[test], found.reassigned[test]
    stock, noise = stock_clustering(crema.vectors[crema.splits == "train"], crema.vectors[test])
    assert adjusted_rand_score(np.where(noise, -1, stock), np.where(our_noise, -1, ours)) > 0.99
    # Most clips here are noise, and follow a centroid that one tied clip can move. So the library
    # agrees with itself in another row order only to 0.98.
    assert adjusted_rand_score(stock, ours) > 0.97
