"""How well predicted classes agree with labelled ones.

Classes are on the last axis: a label is 1 for its class and 0 for the others, or NaN where it is missing.
The predicted class is the one with the largest probability.
"""

import numpy as np


def recall_terms(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """On a new last axis: whether a clip is a recognised member of each class, and whether it is a member."""
    members = np.nan_to_num(labels)
    hits = members * _predicted(probabilities)
    return np.stack(np.broadcast_arrays(hits, members), axis=-1)


def recall_of(sums: np.ndarray) -> np.ndarray:
    """From sums or means of `recall_terms` over any clips. It is NaN for a class without clips."""
    with np.errstate(invalid="ignore"):
        return sums[..., 0] / sums[..., 1]


def recall(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The share of each class's clips that are recognised, over the first axis.

    Its mean over the classes that have clips is the unweighted average recall, UAR.

    >>> recall(np.array([[1, 0], [1, 0], [0, 1]]), np.array([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]]))
    array([0.5, 1. ])
    """
    return recall_of(recall_terms(labels, probabilities).sum(0))


def confusion(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """From clips × classes, how many clips of each class (rows) are taken for each class (columns).

    >>> confusion(np.array([[1, 0], [1, 0], [0, 1]]), np.array([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]]))
    array([[1., 1.],
           [0., 1.]])
    """
    return np.nan_to_num(labels).T.astype(float) @ _predicted(probabilities)


def _predicted(probabilities: np.ndarray) -> np.ndarray:
    return probabilities.argmax(-1)[..., None] == np.arange(probabilities.shape[-1])
