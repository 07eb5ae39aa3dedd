"""CCC from sums over clips, so that any union of groups, or any shrinking, is scored without the clips."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_ROUNDING = 1e-13


def moment_terms(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Each clip's 1, y, p, y², p² and y·p, on a new last axis. A clip with a NaN label has zeros."""
    origin = np.nanmean(labels, axis=0)  # Squares about a far origin would lose the variance to rounding.
    y, p = np.broadcast_arrays(labels - origin, predictions - origin)
    terms = np.stack([np.ones_like(y), y, p, y * y, p * p, y * p], axis=-1)
    terms[np.isnan(y)] = 0
    return terms


@dataclass(frozen=True)
class Moments:
    """Population moments of labels and predictions.

    >>> terms = moment_terms(np.array([0.0, 1.0]), np.array([0.0, 0.5]))
    >>> float(Moments.of(terms.sum(axis=0)).ccc().round(4))
    0.6667
    """

    label_variance: np.ndarray
    prediction_variance: np.ndarray
    covariance: np.ndarray
    bias: np.ndarray
    """The mean of prediction − label."""

    @classmethod
    def of(cls, sums: np.ndarray) -> Self:
        """From sums or means of `moment_terms`. Everything is NaN where there was no clip."""
        with np.errstate(invalid="ignore"):
            _, y, p, yy, pp, yp = np.moveaxis(sums / sums[..., :1], -1, 0)
        label_variance, prediction_variance = (
            np.where(square - mean**2 <= _ROUNDING * square, 0, square - mean**2)
            for mean, square in ((y, yy), (p, pp))
        )
        covariance = np.where((label_variance == 0) | (prediction_variance == 0), 0, yp - y * p)
        return cls(label_variance, prediction_variance, covariance, p - y)

    def ccc(self, scale: float = 1) -> np.ndarray:
        """The CCC once the predictions' distances from their own mean are multiplied by `scale`."""
        total = self.label_variance + scale**2 * self.prediction_variance + self.bias**2
        with np.errstate(invalid="ignore"):
            return 2 * scale * self.covariance / total

    def spread(self) -> np.ndarray:
        """The predictions' standard deviation over the labels'. NaN for constant labels."""
        return np.sqrt(
            self.prediction_variance / np.where(self.label_variance > 0, self.label_variance, np.nan)
        )
