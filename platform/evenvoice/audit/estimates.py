"""Figures with their 95% intervals."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evenvoice.corpora.targets import Targets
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
"""Under MEAN the mean over the targets, and then each target's own figure, and each class's."""


def by_target(samples: np.ndarray, targets: Targets) -> ByTarget:
    """From samples × seeds × outputs, averaged over the seeds."""
    figures = targets.named(samples.mean(axis=1))
    return {MEAN: Estimate.of(targets.mean(samples).mean(axis=1))} | {
        name: Estimate.of(own) for name, own in figures.items()
    }
