"""How far groups' mean predictions lie from the mean of all."""

from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

NO_GROUP = -1
PAPER_MIN_CLIPS = 32


class Groups:
    """Clips' groups, without those that are too small to have a reliable mean."""

    def __init__(self, codes: np.ndarray, min_clips: int = 1) -> None:
        """`codes` numbers each clip's group from 0, or is NO_GROUP."""
        sizes = np.bincount(codes[codes != NO_GROUP])
        kept = sizes >= max(min_clips, 1)
        self.sizes = sizes[kept]
        self.second_largest = int(np.sort([0, 0, *sizes[sizes > 0]])[-2])
        """Of all the groups' sizes, also the small ones'."""
        self.left_out = int(np.count_nonzero(sizes[~kept]))
        self.codes = np.append(np.where(kept, kept.cumsum() - 1, NO_GROUP), NO_GROUP)[codes]
        members = np.flatnonzero(self.codes != NO_GROUP)
        self._membership = sparse.csr_array(
            (np.ones(len(members)), (self.codes[members], members)), shape=(len(self.sizes), len(codes))
        )

    @classmethod
    def of(cls, names: pd.Series, min_clips: int = 1) -> Self:
        """Group by name. A missing name is in no group."""
        return cls(pd.factorize(names, sort=True)[0], min_clips)

    def among(self, chosen: np.ndarray, min_clips: int = 1) -> Self:
        """The groups of the clips in this mask."""
        return type(self)(np.where(chosen, self.codes, NO_GROUP), min_clips)

    def __len__(self) -> int:
        return len(self.sizes)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Each group's mean over the first axis."""
        sums = self._membership @ values.reshape(len(values), -1)
        return (sums / self.sizes[:, None]).reshape(len(self), *values.shape[1:])


def least_group_size(labelled_clips: pd.DataFrame) -> int:
    """How many clips a group needs by default to be scored: 32, 16 or 8.

    `labelled_clips` counts them, with a row for each speaker and a column for each target. The paper's 32 is
    halved where it would leave over one speaker in twenty out of every measure of fairness. The mean of
    under 16 clips is noisy, so it takes over a fifth of the speakers, and two at least, to halve it again.

    >>> least_group_size(pd.DataFrame({"valence": [40, 40, 20]}))
    16
    """
    from_32, from_16, from_8 = ((labelled_clips >= size).sum() for size in (PAPER_MIN_CLIPS, 16, 8))
    if (from_8 - from_16 > np.maximum(1, from_8 / 5)).any():
        return 8
    return 16 if (from_16 - from_32 > from_16 / 20).any() else PAPER_MIN_CLIPS


def discrimination(values: np.ndarray, groups: Groups) -> np.ndarray:
    """Discrimination (Raff, Sylvester and Mills, 2018) over the first axis: 0 where all groups are alike.

    D = (2 / k) Σ |mean of group i − mean of all k groups' clips|. It is NaN with fewer than two groups.

    >>> float(discrimination(np.array([0.0, 0.0, 1.0, 1.0]), Groups(np.array([0, 0, 1, 1]))))
    1.0
    """
    if len(groups) < 2:
        return np.full(values.shape[1:], np.nan)
    means = groups.means(values)
    return 2 * np.abs(means - np.average(means, axis=0, weights=groups.sizes)).mean(0)
