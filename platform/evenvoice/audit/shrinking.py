"""The control that every fairness method must beat: pulling all predictions towards their mean.

Multiplying each prediction's distance from the mean by a scale multiplies discrimination by that scale, and
costs far less CCC. Keeping the mean makes it a fair control: pulling towards 0 would add a bias.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from evenvoice.audit.clips import FEW_SPEAKERS, AuditedClips
from evenvoice.audit.estimates import Estimate

SCALES = np.linspace(0, 1, 201)
_NEGLIGIBLE = 0.01  # Of the baseline's discrimination: twice the step of SCALES.


class Verdict(StrEnum):
    BEATS = "beats shrinking"
    UNCLEAR = "not shown to beat shrinking"
    WORSE = "worse than shrinking"
    TRADE = "more accurate, but less fair"
    FEW = "too few speakers to tell"
    UNDEFINED = "cannot be compared"


@dataclass(frozen=True)
class Shrunk:
    """The hardest shrinking that keeps a share of the CCC."""

    ccc_share: float
    scale: float
    ccc: float
    discrimination: float


@dataclass(frozen=True)
class Comparison:
    """A model less its baseline, on the same draws of speakers. Means over the seeds and targets."""

    ccc_change: Estimate
    discrimination_change: Estimate
    residual_change: Estimate
    scale: float
    """The hardest shrinking of the baseline that reaches the model's CCC, or else the most accurate."""
    above_shrinking: bool
    """Whether no shrinking reaches the model's CCC. It gets no credit for that extra accuracy."""
    against_shrinking: Estimate
    """The model's discrimination less that of the baseline at `scale`: negative is fairer."""
    against_labels: Estimate
    """The model's discrimination less the labels' own."""
    verdict: Verdict

    @property
    def caveats(self) -> list[str]:
        """Signs that a low discrimination was bought with real differences between speakers."""
        signs = {
            "residual D is above the baseline's": self.residual_change.low > 0,
            "D is below the labels' own": self.against_labels.high < 0,
        }
        return [sign for sign, is_clear in signs.items() if is_clear and self.verdict != Verdict.FEW]


class Shrinking:
    """A baseline's CCC and discrimination by `column` at every scale, in every draw."""

    def __init__(self, clips: AuditedClips, baseline: np.ndarray, column: str) -> None:
        self._clips, self._column = clips, column
        moments = clips.moments(baseline)
        self.ccc = np.stack([clips.overall(moments.ccc(scale)) for scale in SCALES], axis=1)
        """Samples × SCALES."""
        self.discrimination, self._residual = self._unfairness(baseline)
        self._labels = clips.overall(clips.discrimination(clips.labels, column))

    def keeping(self, ccc_share: float) -> Shrunk:
        ccc = ccc_share * self.ccc[:, -1]
        scale = self._scale_at(ccc)[0] if ccc[0] > 0 else np.nan
        return Shrunk(ccc_share, float(scale), float(ccc[0]), float(scale * self.discrimination[0]))

    def compare(self, predictions: np.ndarray) -> Comparison:
        ccc = self._clips.overall(self._clips.moments(predictions).ccc())
        discrimination, residual = self._unfairness(predictions)
        # Matching the CCC anew in each draw puts its uncertainty into the interval.
        scales = self._scale_at(ccc)
        excess = Estimate.of(discrimination - scales * self.discrimination)
        above = bool(ccc[0] > self.ccc[0].max())
        return Comparison(
            ccc_change=Estimate.of(ccc - self.ccc[:, -1]),
            discrimination_change=Estimate.of(discrimination - self.discrimination),
            residual_change=Estimate.of(residual - self._residual),
            scale=float(scales[0]),
            above_shrinking=above,
            against_shrinking=excess,
            against_labels=Estimate.of(discrimination - self._labels),
            verdict=self._verdict(excess, above),
        )

    def _unfairness(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        clips = self._clips
        own, residual = (
            clips.overall(clips.discrimination(values, self._column))
            for values in (predictions, predictions - clips.labels)
        )
        return own, residual

    def _scale_at(self, ccc: np.ndarray) -> np.ndarray:
        """The curve need not rise all the way: predictions that spread too far gain by shrinking."""
        wanted = np.minimum(ccc, self.ccc.max(axis=1))
        reached = np.maximum((self.ccc >= wanted[:, None]).argmax(axis=1), 1)
        before, after = np.take_along_axis(self.ccc, reached[:, None] - [1, 0], axis=1).T
        with np.errstate(invalid="ignore", divide="ignore"):
            between = np.clip((wanted - before) / (after - before), 0, 1)
        return SCALES[reached - 1] + between * SCALES[1]

    def _verdict(self, excess: Estimate, above: bool) -> Verdict:
        if np.isnan(excess.value) or not self.ccc[0, -1] > 0:
            return Verdict.UNDEFINED
        if self._clips.groupings[self._column].count < FEW_SPEAKERS:
            return Verdict.FEW
        if abs(excess.value) <= _NEGLIGIBLE * self.discrimination[0]:
            return Verdict.UNCLEAR
        if excess.low > 0:
            return Verdict.TRADE if above else Verdict.WORSE
        return Verdict.BEATS if excess.high < 0 else Verdict.UNCLEAR
