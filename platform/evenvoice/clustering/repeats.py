"""Clips that occur many times, such as a jingle or a file that was copied."""

import numpy as np
from scipy.stats import median_abs_deviation

from evenvoice.clustering.centroids import centroids

STRAY_DEVIATIONS = 4
REPEAT_DISTANCE, REPEAT_SHARE = 0.15, 0.3
"""A clip repeats another if it is this close, and within this share of the mean distance between clips."""


def distinct_rows(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in the order they first occur, and the place of every row among them."""
    seen: dict[bytes, int] = {}
    places = np.array([seen.setdefault(vector.tobytes(), len(seen)) for vector in vectors])
    return vectors[np.unique(places, return_index=True)[1]], places


def first_occurrences(clips: np.ndarray) -> np.ndarray:
    """For each unit vector, the place of the first one that it nearly repeats, or its own."""
    limit = min(REPEAT_DISTANCE, REPEAT_SHARE * (1 - np.square(clips.mean(axis=0)).sum()))
    firsts = np.arange(len(clips))
    for at, clip in enumerate(clips):
        if firsts[at] == at:
            later = firsts[at:]
            later[(1 - clips[at:] @ clip < limit) & (later >= at)] = at
    return firsts


def strays(clips: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each clip lies much farther from its cluster's centroid than clips usually do."""
    distances = np.linalg.norm(clips - centroids(clips, labels)[labels], axis=1)
    spread = median_abs_deviation(distances, scale="normal")
    return distances > np.median(distances) + STRAY_DEVIATIONS * spread
