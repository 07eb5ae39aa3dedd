"""HDBSCAN, fast in many dimensions.

There the library's space-partitioning trees prune almost nothing. So the spanning tree of mutual
reachability is built here with vector instructions, and the library extracts the clusters from it.
"""

import hdbscan
import numba
import numpy as np
from scipy import sparse

from evenvoice.clustering.neighbours import nearest_neighbours

NOISE = -1
_TILE = 256


def density_clusters(points: np.ndarray, min_cluster_size: int, min_samples: int) -> np.ndarray:
    """The labels of `hdbscan.HDBSCAN(min_cluster_size, min_samples)`, up to the order of tied edges."""
    if len(points) < 2 * min_cluster_size:
        return np.full(len(points), NOISE)
    points = np.ascontiguousarray(points, dtype=np.float32)
    sources, targets, lengths = spanning_tree(points, min(min_samples, len(points) - 1))
    # A sparse matrix would read the zero between identical clips as no edge.
    lengths = np.maximum(lengths, np.finfo(np.float32).tiny)
    tree = sparse.csr_matrix((lengths, (sources, targets)), shape=(len(points),) * 2)
    # With one sample, a core distance is a point's shortest edge, which changes no length.
    return hdbscan.hdbscan(tree + tree.T, min_cluster_size, min_samples=1, metric="precomputed")[0]


def spanning_tree(points: np.ndarray, min_samples: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sources, targets and lengths of the minimum spanning tree under max(core a, core b, |a − b|)."""
    core_neighbours = nearest_neighbours(points, min_samples)[:, -1]
    squared_cores = np.square(points - points[core_neighbours]).sum(axis=1)
    sources, targets, squares = _prim(np.pad(points, ((0, 0), (0, -points.shape[1] % 4))), squared_cores)
    return sources, targets, np.sqrt(squares, dtype=np.float64)


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def _prim(points: np.ndarray, squared_cores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The dimension must be a multiple of four."""
    count, dimension = points.shape
    # Points outside the tree stay packed at the front, in tiles of dimensions × points.
    tiles = np.zeros((-(-count // _TILE), dimension, _TILE), dtype=np.float32)
    for row in range(count):
        tiles[row // _TILE, :, row % _TILE] = points[row]
    rows = np.arange(count)
    cores = squared_cores.copy()
    reach = np.full(count, np.inf, dtype=np.float32)
    parents = np.zeros(count, dtype=np.int64)
    squares = np.empty(_TILE, dtype=np.float32)
    joining = 0
    for outside in range(count - 1, 0, -1):
        tiles[joining // _TILE, :, joining % _TILE] = tiles[outside // _TILE, :, outside % _TILE]
        cores[joining] = cores[outside]
        rows[joining], rows[outside] = rows[outside], rows[joining]
        reach[joining], reach[outside] = reach[outside], reach[joining]
        parents[joining], parents[outside] = parents[outside], parents[joining]
        newest = rows[outside]
        point, core = points[newest], squared_cores[newest]
        shortest = np.float32(np.inf)
        for start in range(0, outside, _TILE):
            tile = tiles[start // _TILE]
            squares[:] = 0
            # Four axes a pass, so that the sums go to memory a quarter as often.
            for axis in range(0, dimension, 4):
                a, b, c, d = point[axis], point[axis + 1], point[axis + 2], point[axis + 3]
                for lane in range(_TILE):
                    squares[lane] += (
                        (tile[axis, lane] - a) ** 2
                        + (tile[axis + 1, lane] - b) ** 2
                        + (tile[axis + 2, lane] - c) ** 2
                        + (tile[axis + 3, lane] - d) ** 2
                    )
            for slot in range(start, min(start + _TILE, outside)):
                length = max(squares[slot - start], cores[slot], core)
                if length < reach[slot]:
                    reach[slot], parents[slot] = length, newest
                if reach[slot] < shortest or (reach[slot] == shortest and rows[slot] < rows[joining]):
                    shortest, joining = reach[slot], slot
    return parents[:-1], rows[:-1], reach[:-1]
