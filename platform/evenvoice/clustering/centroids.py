"""Cluster centres, and the clips nearest to them."""

import numpy as np
from scipy import sparse

from evenvoice.store.vectors import unit_rows

_BLOCK_ROWS = 2048


def renumbered(labels: np.ndarray) -> np.ndarray:
    """The same clusters, numbered from 0 without a gap."""
    return np.unique(labels, return_inverse=True)[1]


def centroids(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Row `c` is the mean of cluster `c`. The labels run from 0 without a gap."""
    members = sparse.csr_matrix((np.ones(len(labels), dtype=np.float32), (labels, np.arange(len(labels)))))
    return members @ points / np.bincount(labels).astype(np.float32)[:, None]


def nearest_by_cosine(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    directions = unit_rows(centres).T
    blocks = np.split(points, range(_BLOCK_ROWS, len(points), _BLOCK_ROWS))
    return np.concatenate([(block @ directions).argmax(axis=1) for block in blocks])
