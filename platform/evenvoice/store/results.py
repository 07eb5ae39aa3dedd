"""What one finished trial leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import safetensors.numpy


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    metrics: dict[str, float]
    """Final figures under flat keys such as `test/ccc`."""
    curves: dict[str, list[float]] = field(default_factory=dict)
    """One value an epoch, from the first."""
    notes: Sequence[str] = ()
    """What the sweep tells the user if this trial is chosen."""
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    predictions: dict[str, np.ndarray] = field(default_factory=dict)
    """An emotion model's predictions for the `valid` and `test` clips, as clips × outputs.

    A model without `valid` clips has them for its `train` clips.
    `hidden` is its last hidden layer for the test clips in `hidden_rows`.
    A speaker code has each test speaker's `queries` and how many were `found`, and the size of its `gallery`.
    """


def serialised(arrays: dict[str, np.ndarray]) -> bytes:
    """As a safetensors file, which takes an array's memory as it lies."""
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
