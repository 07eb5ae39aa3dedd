"""Exact nearest neighbours in bounded memory."""

import numba
import numpy as np

_QUERY_BLOCK = 512
_CANDIDATE_BLOCK = 1024
_LANES = 32


def nearest_neighbours(points: np.ndarray, count: int) -> np.ndarray:
    """The rows of each point's `count` nearest other points by Euclidean distance, nearest first."""
    points = np.ascontiguousarray(points, dtype=np.float32)
    half_squares = np.einsum("ij,ij->i", points, points) / 2
    rows = np.zeros((len(points), count), dtype=np.int32)
    closeness = np.full((len(points), count), -np.inf, dtype=np.float32)
    for first in range(0, len(points), _QUERY_BLOCK):
        queries = points[first : first + _QUERY_BLOCK]
        for second in range(0, len(points), _CANDIDATE_BLOCK):
            products = queries @ points[second : second + _CANDIDATE_BLOCK].T
            _keep_closest(products, half_squares, first, second, closeness, rows)
    return rows


@numba.njit(cache=True, nogil=True)
def _keep_closest(
    products: np.ndarray,
    half_squares: np.ndarray,
    first: int,
    second: int,
    closeness: np.ndarray,
    rows: np.ndarray,
) -> None:
    for i in range(products.shape[0]):
        kept, kept_rows = closeness[first + i], rows[first + i]
        for j in range(products.shape[1]):
            value = products[i, j] - half_squares[second + j]
            if value > kept[-1] and first + i != second + j:
                place = len(kept) - 1
                while place and kept[place - 1] < value:
                    kept[place], kept_rows[place] = kept[place - 1], kept_rows[place - 1]
                    place -= 1
                kept[place], kept_rows[place] = value, second + j
