"""The paper's rule for choosing an epoch, and then λ. It sees validation figures only."""

from collections.abc import Container

import numpy as np
from numpy.typing import ArrayLike


def accuracy_key(figures: Container[str], groups: object = None) -> str:
    """The figure, among a model's, by which validation judges its accuracy.

    Categories go by their UAR, within `score`. A variant that has `groups` trades accuracy for a lower D,
    and goes by CCC: flatter probabilities would lower D and keep the UAR, without being any fairer.
    """
    return "valid/score" if "valid/score" in figures and not groups else "valid/ccc"


def contenders(ccc: ArrayLike, discrimination: ArrayLike | None, share: float) -> list[int]:
    """The candidates that could still be chosen as more arrive, with today's choice first.

    The choice has the least discrimination among those with `share` of the best CCC. Without
    discrimination, as for the baseline, it has the best CCC. A NaN is never chosen.
    """
    ccc = np.asarray(ccc, np.float64)
    cost = -ccc if discrimination is None else np.asarray(discrimination, np.float64)
    defined = np.flatnonzero(np.isfinite(ccc) & np.isfinite(cost))
    if not len(defined):
        return []
    best = ccc[defined].max()
    eligible = defined[ccc[defined] >= (share if best >= 0 else 2 - share) * best]
    front: list[int] = []
    for candidate in eligible[np.lexsort((-ccc[eligible], cost[eligible]))]:
        # A later best can disqualify the choice; only a candidate with a higher CCC can then take over.
        if not front or ccc[candidate] > ccc[front[-1]]:
            front.append(int(candidate))
    return front
