"""How far groups' whole distributions lie from that of all clips."""

import numpy as np

from evenvoice.metrics.discrimination import NO_GROUP, Groups


def distribution_gap(values: np.ndarray, groups: Groups) -> float:
    """(2 / k) Σ W₁(group i's values, all k groups' values), where W₁ is the Wasserstein distance.

    It is never below discrimination, and also sees groups that differ only in spread or shape. For two
    groups it is the distance between them. It is NaN with fewer than two. `values` has one axis.

    >>> distribution_gap(np.array([-1.0, 1.0, 0.0, 0.0]), Groups(np.array([0, 0, 1, 1])))
    1.0
    """
    if len(groups) < 2:
        return np.nan
    grouped = groups.codes != NO_GROUP
    values, codes = values[grouped], groups.codes[grouped]
    order = np.argsort(values)
    pooled = values[order] - values.mean()
    below = np.concatenate([[0], pooled.cumsum()])

    def area(rank: np.ndarray) -> np.ndarray:
        """Under the pooled quantile function, up to a fractional rank."""
        whole = np.minimum(rank.astype(np.int64), len(pooled) - 1)
        return below[whole] + (rank - whole) * pooled[whole]

    # W₁ is the area between two quantile functions. Each clip is one step of its group's function, which
    # the pooled one crosses at most once: at that clip's own pooled rank.
    ranks = np.argsort(codes[order], kind="stable")
    steps = np.repeat(len(pooled) / groups.sizes, groups.sizes)
    start = (np.arange(len(pooled)) - np.repeat(groups.sizes.cumsum() - groups.sizes, groups.sizes)) * steps
    end = start + steps
    crossing = np.clip(ranks, start, end)
    between = pooled[ranks] * (2 * crossing - start - end) + area(start) + area(end) - 2 * area(crossing)
    return float(2 * between.sum() / len(pooled) / len(groups))
