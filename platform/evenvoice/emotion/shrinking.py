"""`shrunk`: the control that lowers discrimination without making anything fairer."""

from collections.abc import Mapping

import numpy as np


def shrink(predictions: np.ndarray, centre: np.ndarray, scale: float) -> np.ndarray:
    """Pull all predictions towards one centre, so that they keep `scale` of their distance from it."""
    return centre + scale * (predictions - centre)


def centre_of(predictions: Mapping[str, np.ndarray]) -> np.ndarray:
    """Of a trial's saved predictions: the mean on validation, or on its training clips if it had none."""
    return predictions["valid" if "valid" in predictions else "train"].mean(0)
