"""Nearest neighbours by blocks of matrix products, in bounded memory."""

import numba
import numpy as np
from scipy import sparse

from evenvoice.clustering.centroids import centroids, nearest_by_cosine, renumbered
from evenvoice.store.vectors import unit_rows

EXACT_UP_TO = 12_000
_BLOCK_ROWS = 768
_POINTS_PER_CELL = 256
_CELLS_SEARCHED = 12
_CELL_UPDATES = 5


def nearest_neighbours(points: np.ndarray, count: int) -> np.ndarray:
    """The rows of each point's `count` nearest other points by Euclidean distance, nearest first."""
    search = _Search(points, count)
    search.compare(np.arange(len(points)), np.arange(len(points)))
    return search.rows


def approximate_neighbours(unit_points: np.ndarray, count: int) -> np.ndarray:
    """As `nearest_neighbours`, but among many points each searches only its nearest k-means cells."""
    total = len(unit_points)
    if total <= EXACT_UP_TO:
        return nearest_neighbours(unit_points, count)
    centres = unit_points[np.random.default_rng(0).choice(total, total // _POINTS_PER_CELL, replace=False)]
    for _ in range(_CELL_UPDATES):
        cells = renumbered(nearest_by_cosine(unit_points, centres))
        centres = unit_rows(centroids(unit_points, cells))
    searched = min(_CELLS_SEARCHED, len(centres))
    visits = np.concatenate(
        [
            np.argpartition(block @ centres.T, -searched)[:, -searched:].copy()
            for block in _blocks(unit_points)
        ]
    )
    visitors = sparse.csr_array(
        (np.ones(visits.size, dtype=bool), (visits.ravel(), np.arange(total).repeat(searched))),
        shape=(len(centres), total),
    )
    search = _Search(unit_points, count)
    for cell, queries in enumerate(np.split(visitors.indices.astype(np.int64), visitors.indptr[1:-1])):
        search.compare(queries, np.flatnonzero(cells == cell))
    return search.rows


class _Search:
    """The best neighbours so far. A place that is not yet filled holds the point itself."""

    def __init__(self, points: np.ndarray, count: int) -> None:
        self._points = np.ascontiguousarray(points, dtype=np.float32)
        self._half_squares = np.einsum("ij,ij->i", self._points, self._points) / 2
        self._closeness = np.full((len(points), count), -np.inf, dtype=np.float32)
        self.rows = np.arange(len(points))[:, None].repeat(count, axis=1)

    def compare(self, queries: np.ndarray, candidates: np.ndarray) -> None:
        for columns in _blocks(candidates):
            others, half_squares = self._points[columns].T, self._half_squares[columns]
            for rows in _blocks(queries):
                # a·b − |b|²/2 orders the points b as their distance from a does.
                closeness = self._points[rows] @ others
                closeness -= half_squares
                _keep_closest(closeness, rows, columns, self._closeness, self.rows)


def _blocks(array: np.ndarray) -> list[np.ndarray]:
    return np.split(array, range(_BLOCK_ROWS, len(array), _BLOCK_ROWS))


@numba.njit(cache=True, nogil=True)
def _keep_closest(
    block: np.ndarray, rows: np.ndarray, columns: np.ndarray, best: np.ndarray, best_rows: np.ndarray
) -> None:
    last = best.shape[1] - 1
    for i, row in enumerate(rows):
        worst = best[row, last]
        for j in range(len(columns)):
            if block[i, j] > worst and columns[j] != row:
                place = last
                while place and best[row, place - 1] < block[i, j]:
                    best[row, place], best_rows[row, place] = best[row, place - 1], best_rows[row, place - 1]
                    place -= 1
                best[row, place], best_rows[row, place] = block[i, j], columns[j]
                worst = best[row, last]
