"""Pseudo-speakers from the communities of a neighbour graph.

Emotion and wording move a clip almost as far as a change of voice does, so no valley of density parts
two speakers. But they move all speakers along much the same directions. Each round learns those directions
from the clusters so far, shrinks them, and finds the communities again.
"""

import numpy as np
from scipy import sparse
from sknetwork.clustering import Louvain

from evenvoice.clustering.assignment import nearest_centre
from evenvoice.clustering.centroids import centroids, renumbered
from evenvoice.clustering.neighbours import approximate_neighbours
from evenvoice.clustering.voices import centre_of_voices, is_one_voice, merge_voices
from evenvoice.store.vectors import unit_embeddings, unit_rows

ROUNDS = 3
REFINEMENTS = 3
SMALLEST_CLUSTER = 4
WHITENING_FLOOR = 0.2
"""Added to each direction's variance, in units of the mean variance, so that quiet ones stay quiet."""
CLIPS_PER_RESOLUTION = 600
"""At a fixed resolution, modularity joins more speakers the larger the corpus is."""
LOWEST_RESOLUTION = 0.4


def cluster(vectors: np.ndarray, neighbours: int) -> tuple[np.ndarray, np.ndarray]:
    """Each clip's cluster, and whether the clip left its community for a nearer centroid."""
    one_cluster = np.zeros(len(vectors), dtype=np.int64), np.zeros(len(vectors), dtype=bool)
    clips = unit_embeddings(vectors)
    if len(clips) < 2 * SMALLEST_CLUSTER or not np.ptp(clips, axis=0).any():
        return one_cluster
    # Among few clips, a long list of neighbours would reach into other speakers.
    neighbours = min(neighbours, max(SMALLEST_CLUSTER - 1, len(clips) // 8))
    points = unit_rows(clips - clips.mean(axis=0))
    for _ in range(ROUNDS):
        linked = approximate_neighbours(points, neighbours)
        labels = _communities(linked)
        reassigned = np.zeros(len(clips), dtype=bool)
        for _ in range(REFINEMENTS):
            points = whiten_within(unit_rows(clips - centre_of_voices(clips, labels)), labels)
            merged = merge_voices(points, labels)
            nearest = _nearest_cluster(points, merged, linked)
            reassigned |= nearest != merged
            labels = renumbered(nearest)
    return one_cluster if is_one_voice(clips, labels) else (labels, reassigned)


def whiten_within(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Unit vectors in which the directions that vary inside clusters count for less."""
    residuals = points - centroids(points, labels)[labels]
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    if variances.mean() <= 0:
        return points
    return unit_rows(points @ (axes / np.sqrt(variances / variances.mean() + WHITENING_FLOOR)))


def _communities(linked: np.ndarray) -> np.ndarray:
    sources, targets = np.arange(len(linked)).repeat(linked.shape[1]), linked.ravel()
    links = sparse.csr_matrix((np.ones(len(sources)), (sources, targets)), shape=(len(linked),) * 2)
    louvain = Louvain(
        resolution=max(LOWEST_RESOLUTION, len(linked) / CLIPS_PER_RESOLUTION),
        modularity="newman",
        return_probs=False,
        return_aggregate=False,
    )
    return louvain.fit_predict(links + links.T)


def _nearest_cluster(points: np.ndarray, labels: np.ndarray, linked: np.ndarray) -> np.ndarray:
    sizes = np.bincount(labels)
    kept = np.flatnonzero(sizes >= min(SMALLEST_CLUSTER, sizes.max()))
    numbers = np.full(len(sizes), -1)
    numbers[kept] = np.arange(len(kept))
    candidates = numbers[np.column_stack([labels, labels[linked]])]
    return kept[nearest_centre(points, centroids(points, labels)[kept], candidates)]
