"""Other speakers' clips, which a small index keeps until it has learnt its code from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from evenvoice.index.coder import Whitener
from evenvoice.index.samples import Samples

_FEWEST_IN_COHORT, _MOST_IN_COHORT = 300, 2000
_CLOSEST = 30
"""Chosen on validation speakers of Speech Commands."""
_ROWS_A_BLOCK = 1024


@dataclass(frozen=True, eq=False)
class Training:
    """The training speakers are also a cohort, against which scores are normalised.

    Some clips and some entries resemble many people, and so raise most of the false alarms. A score
    therefore loses the mean of its query's and its entry's commonness.
    """

    samples: Samples
    whitener: Whitener
    """Fitted to the samples."""

    def commonness(self, whitened: np.ndarray) -> np.ndarray:
        """How much more each row resembles its closest training speakers than those resemble theirs."""
        if len(self._cohort) < _FEWEST_IN_COHORT:
            return np.zeros(len(whitened), np.float32)
        return self._closeness(whitened) - self._usual_closeness

    def _closeness(self, whitened: np.ndarray) -> np.ndarray:
        """The very closest does not count, since it may be the row's own speaker."""
        closeness = np.empty(len(whitened), np.float32)
        for first in range(0, len(whitened), _ROWS_A_BLOCK):
            rows = slice(first, first + _ROWS_A_BLOCK)
            closest = np.partition(whitened[rows] @ self._cohort.T, -_CLOSEST - 1)[:, -_CLOSEST - 1 :]
            closeness[rows] = np.sort(closest)[:, :-1].mean(axis=1)
        return closeness

    @cached_property
    def _usual_closeness(self) -> np.float32:
        return self._closeness(self._cohort[:_FEWEST_IN_COHORT]).mean()

    @cached_property
    def _cohort(self) -> np.ndarray:
        voices = self.samples.voices
        chosen = self.samples.take(np.isin(voices, np.unique(voices)[:_MOST_IN_COHORT]))
        means = pd.DataFrame(chosen.vectors.astype(np.float32)).groupby(chosen.voices).mean()
        return self.whitener.queries(means.to_numpy(np.float32))
