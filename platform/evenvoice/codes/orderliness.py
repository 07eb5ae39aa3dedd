"""The paper's orderliness test: how much each part of a real-valued code holds."""

import numpy as np

from evenvoice.codes.protocol import RetrievalTask
from evenvoice.codes.scoring import Code, top_k_accuracy

SEGMENT = 8
VARIANCE, TOP1_ALONE, TOP1_SO_FAR = "by_unit/variance", "by_segment/top1_alone", "by_segment/top1_so_far"
_MOST_QUERIES = 3000


def orderliness(encoder: np.ndarray, decoder: np.ndarray, task: RetrievalTask) -> dict[str, list[float]]:
    """Each unit's share of the queries' variance, and top-1 of each eight units, alone and with those before.

    An autoencoder may scale a unit at will, so the variance is that of what the unit decodes to.
    """
    every = -(-len(task.queries) // _MOST_QUERIES)
    task = RetrievalTask(task.gallery, task.queries[::every], task.targets[::every])
    variances = (task.queries @ encoder.T).var(axis=0) * (decoder**2).sum(axis=1)
    ends = range(SEGMENT, len(encoder) + 1, SEGMENT)

    def top1(units: np.ndarray) -> float:
        return top_k_accuracy(Code(units, binary=False), task)[1]

    return {
        VARIANCE: (variances / max(task.queries.var(axis=0).sum(), 1e-30)).tolist(),
        TOP1_ALONE: [top1(encoder[end - SEGMENT : end]) for end in ends],
        TOP1_SO_FAR: [top1(encoder[:end]) for end in ends],
    }
