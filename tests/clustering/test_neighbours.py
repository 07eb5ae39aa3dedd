import numpy as np
import pytest
from scipy.spatial.distance import cdist

from evenvoice.clustering import assignment, neighbours
from evenvoice.clustering.centroids import centroids, nearest_by_cosine
from evenvoice.store.vectors import unit_rows


def test_exact_search_equals_sorting_every_distance():
    points = np.random.default_rng(0).normal(size=(1700, 9))
    distances = cdist(points, points)
    found = np.take_along_axis(distances, neighbours.nearest_neighbours(points, 5), axis=1)
    np.testing.assert_allclose(found, np.sort(distances, axis=1)[:, 1:6], atol=1e-4)


def test_searching_a_few_cells_finds_nearly_all_neighbours(synthetic_voices, monkeypatch):
    monkeypatch.setattr(neighbours, "_POINTS_PER_CELL", 32)
    points = unit_rows(synthetic_voices([50] * 60, noise=1).vectors)
    exact, found = (
        neighbours.nearest_neighbours(points, 10),
        neighbours.approximate_neighbours(points, 10, 1000),
    )
    assert (exact[:, :, None] == found[:, None, :]).any(axis=2).mean() > 0.95


@pytest.mark.parametrize("useless_share", [0, 0.1, 1])
def test_candidates_give_the_nearest_centre_however_poor_they_are(
    synthetic_voices, monkeypatch, useless_share
):
    monkeypatch.setattr(assignment, "EXACT_UP_TO", 0)
    clips, rng = synthetic_voices([40] * 300, noise=1.5), np.random.default_rng(0)
    points, labels = unit_rows(clips.vectors), clips.speakers.astype(int)
    centres = centroids(points, labels)
    candidates = np.column_stack([labels, rng.integers(-1, 300, len(labels))])
    candidates[rng.random(len(labels)) < useless_share, 0] = -1
    found = assignment.nearest_centre(points, centres, candidates)
    assert found.min() >= 0
    assert (found == nearest_by_cosine(points, centres)).mean() > 0.998
