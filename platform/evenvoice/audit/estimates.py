"""Figures with their 95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from evenvoice.metrics.resampling import interval

MEAN = "mean"


@dataclass(frozen=True)
class Estimate:
    """NaN stands for a figure that is undefined, and for the ends of one without an interval."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def of(cls, samples: np.ndarray) -> Self:
        """From the observed figure followed by its bootstrap draws. Undefined draws are passed over."""
        draws = samples[1:][np.isfinite(samples[1:])]
        return cls(float(samples[0]), *(map(float, interval(draws)) if len(draws) else ()))


ByTarget = dict[str, Estimate]
"""Under MEAN the mean over the targets, and then each target's own figure."""


def by_target(samples: np.ndarray, targets: Sequence[str]) -> ByTarget:
    """From samples × seeds × targets, averaged over the seeds."""
    means = samples.mean(axis=1)
    return dict(zip([MEAN, *targets], map(Estimate.of, [means.mean(axis=1), *means.T]), strict=True))


def overall(samples: np.ndarray) -> np.ndarray:
    """Each sample's mean over the seeds and the targets."""
    return samples.mean(axis=(1, 2))
