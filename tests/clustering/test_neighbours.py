import numpy as np
from scipy.spatial.distance import cdist

from evenvoice.clustering import neighbours
from evenvoice.store.vectors import unit_rows


def test_exact_search_equals_sorting_every_distance():
    points = np.random.default_rng(0).normal(size=(1700, 9))
    distances = cdist(points, points)
    found = np.take_along_axis(distances, neighbours.nearest_neighbours(points, 5), axis=1)
    np.testing.assert_allclose(found, np.sort(distances, axis=1)[:, 1:6], atol=1e-4)


def test_searching_a_few_cells_finds_nearly_all_neighbours(synthetic_voices, monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 1000)
    monkeypatch.setattr(neighbours, "_POINTS_PER_CELL", 32)
    points = unit_rows(synthetic_voices([50] * 60, noise=1).vectors)
    exact, found = neighbours.nearest_neighbours(points, 10), neighbours.approximate_neighbours(points, 10)
    assert (exact[:, :, None] == found[:, None, :]).any(axis=2).mean() > 0.95
