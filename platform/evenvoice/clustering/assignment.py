"""Each clip's nearest centre, without comparing every clip with every one of thousands."""

import numba
import numpy as np

from evenvoice.clustering.centroids import nearest_by_cosine
from evenvoice.store.vectors import unit_rows

EXACT_UP_TO = 1024
_CHECKED_CLIPS = 4096


def nearest_centre(unit_points: np.ndarray, centres: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """As `nearest_by_cosine`. Among many centres, a point first tries its row of `candidates` (−1 is none).

    A sample shows how close the best candidate can be and still be wrong. Points that come no closer
    than that are compared with all centres, so about one point in the sample's size is misplaced.
    """
    if len(centres) <= EXACT_UP_TO:
        return nearest_by_cosine(unit_points, centres)
    nearest, cosines = _best_candidates(unit_points, unit_rows(centres), candidates)
    sample = np.random.default_rng(0).integers(len(unit_points), size=_CHECKED_CLIPS)
    wrong = sample[nearest[sample] != nearest_by_cosine(unit_points[sample], centres)]
    in_doubt = cosines <= cosines[wrong].max(initial=-1)
    nearest[in_doubt] = nearest_by_cosine(unit_points[in_doubt], centres)
    return nearest


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def _best_candidates(
    points: np.ndarray, directions: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    nearest, cosines = np.full(len(points), -1), np.full(len(points), -1, np.float32)
    for row in range(len(points)):
        for centre in candidates[row]:
            if centre >= 0 and centre != nearest[row]:
                cosine = np.float32(0)
                for axis in range(points.shape[1]):
                    cosine += points[row, axis] * directions[centre, axis]
                if cosine > cosines[row]:
                    nearest[row], cosines[row] = centre, cosine
    return nearest, cosines
