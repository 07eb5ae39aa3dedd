"""Accuracy of deciding whether a clip is by a speaker at all. A tied score is accepted at random."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

TARGET_PRIOR = 0.01


@dataclass(frozen=True, eq=False)
class DetectionCurve:
    """The corners of the curve, from accepting nothing to accepting everything. Ties are its slopes."""

    misses: np.ndarray
    false_alarms: np.ndarray

    def equal_error_rate(self) -> float:
        """The rate, in [0, 1], at which misses and false alarms are equally common.

        >>> detection_curve(np.array([2, 3]), [np.array([1, 2])]).equal_error_rate()
        0.25
        """
        return float(np.interp(0, self.false_alarms - self.misses, self.misses))

    def min_dcf(self, prior: float = TARGET_PRIOR) -> float:
        """min (prior · misses + (1 − prior) · false alarms) / min(prior, 1 − prior), in [0, 1].

        This is NIST's normalised detection cost with both costs one, as VoxCeleb reports it.
        """
        return float((prior * self.misses + (1 - prior) * self.false_alarms).min() / min(prior, 1 - prior))


def detection_curve(targets: np.ndarray, impostors: Iterable[np.ndarray]) -> DetectionCurve:
    """From the same-speaker scores, and the others in blocks, so that they need not fit in memory."""
    thresholds = np.unique(targets)[::-1]
    accepted, total = np.zeros(2 * len(thresholds), np.int64), 0
    for block in impostors:
        accepted += _accepted(block, thresholds)
        total += block.size
    return DetectionCurve(
        misses=np.r_[1, 1 - _accepted(targets, thresholds) / len(targets), 0],
        false_alarms=np.r_[0, accepted / total, 1],
    )


def open_set_rate(own: np.ndarray, credit: np.ndarray, strangers: np.ndarray, false_alarms: float) -> float:
    """The share of enrolled speakers' queries that rank first and pass the threshold, in [0, 1].

    `own` is each query's score for its speaker, and `credit` its top-1 credit. `strangers` holds the best
    score of each query by someone not enrolled, and the threshold passes the share `false_alarms` of them.
    NaN with too few strangers to see one such alarm.

    >>> open_set_rate(np.array([9, 3, 9]), np.array([1, 1, 0]), np.array([1, 2, 4, 5]), 0.25)
    0.3333333333333333
    """
    allowed = false_alarms * len(strangers)
    if allowed < 1 - 1e-9:
        return float("nan")
    threshold = np.sort(strangers)[max(len(strangers) - 1 - int(allowed + 1e-9), 0)]
    tie_share = (allowed - (strangers > threshold).sum()) / (strangers == threshold).sum()
    return float((credit * ((own > threshold) + tie_share * (own == threshold))).mean())


def _accepted(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For each threshold in turn, how many scores are above it, and how many are at least at it."""
    ranked = np.sort(scores, axis=None)
    below = [ranked.searchsorted(thresholds, "right"), ranked.searchsorted(thresholds, "left")]
    return len(ranked) - np.stack(below, axis=1).ravel()
