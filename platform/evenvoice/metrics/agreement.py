"""How well predictions agree with labels."""

import numpy as np


def ccc(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Concordance correlation coefficient (Lin, 1989) over the first axis, from -1 to 1.

    CCC = 2 cov(y, p) / (var y + var p + (mean y − mean p)²), with population moments.
    It is NaN where both sides are the same constant.

    >>> float(ccc(np.array([0.0, 1.0]), np.array([0.0, 0.5])).round(4))
    0.6667
    """
    labels, predictions = np.asarray(labels, np.float64), np.asarray(predictions, np.float64)
    # Moving the origin to a label makes equal constants exactly zero, whatever their rounding.
    labels, predictions = labels - labels[0], predictions - labels[0]
    label_mean, prediction_mean = labels.mean(0), predictions.mean(0)
    covariance = ((labels - label_mean) * (predictions - prediction_mean)).mean(0)
    with np.errstate(invalid="ignore"):
        return 2 * covariance / (labels.var(0) + predictions.var(0) + (label_mean - prediction_mean) ** 2)
