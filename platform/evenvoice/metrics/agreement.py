"""How well predictions agree with labels."""

import numpy as np


def ccc(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Concordance correlation coefficient (Lin, 1989) over the first axis, from -1 to 1.

    CCC = 2 cov(y, p) / (var y + var p + (mean y − mean p)²), with population moments.
    It is NaN where both sides are the same constant. A clip whose label is NaN is left out.

    >>> float(ccc(np.array([0.0, 1.0]), np.array([0.0, 0.5])).round(4))
    0.6667
    """
    labels, predictions = np.asarray(labels, np.float64), np.asarray(predictions, np.float64)
    known = ~np.isnan(labels)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.where(known, values, 0).sum(0) / known.sum(0)

    # Moving the origin to a label makes equal constants exactly zero, whatever their rounding.
    origin = np.fmax.reduce(labels)
    labels, predictions = labels - origin, predictions - origin
    with np.errstate(invalid="ignore"):
        centre = mean(labels)
        labels, predictions = labels - centre, predictions - centre
        return 2 * mean(labels * predictions) / mean(labels**2 + predictions**2)
