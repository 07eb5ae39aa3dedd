"""Accuracy of finding each query's speaker in a gallery."""

from collections.abc import Sequence

import numpy as np


def top_k_credit(scores: np.ndarray, targets: np.ndarray, ks: Sequence[int]) -> np.ndarray:
    """Each query's chance of having its speaker among the `k` best, if ties are broken at random.

    credit = clip((k − entries scoring above the speaker) / entries tied with it, itself included, 0, 1)

    It lies in [0, 1], and its mean over the queries is top-k accuracy. Hamming distances tie often, and
    sharing the credit keeps the gallery's order out of the result.

    `scores` is queries × gallery, and higher is closer. `targets` gives each query's column.
    The result is queries × `ks`, and NaN for a query with a NaN score.

    >>> top_k_credit(np.array([[9, 5, 5, 1]]), np.array([2]), ks=(1, 2, 3))
    array([[0. , 0.5, 1. ]])
    """
    own = np.take_along_axis(scores, targets[:, None], axis=1)
    above = (scores > own).sum(axis=1, keepdims=True, dtype=np.int32)
    tied = (scores == own).sum(axis=1, keepdims=True, dtype=np.int32)
    defined = ~np.isnan(scores.max(axis=1, keepdims=True))
    return np.clip((np.asarray(ks) - above) / np.where(defined, tied, np.nan), 0, 1)
