"""`calibrated`: remove the part of each voice's offset that validation shows to be the model's bias.

A voice's offset is its mean prediction less that of other voices. Part of it is real, because speakers
differ, and part is bias. Predictions are clips × outputs, on a scale of -1 to 1.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from evenvoice.metrics.agreement import ccc
from evenvoice.metrics.discrimination import Groups

# A voice with this many clips beside one has half of its offset trusted. The rest is sampling noise.
_HALF_TRUST_CLIPS = 16
# In the centre that offsets are measured from, the reference weighs as much as this many other voices.
_REFERENCE_VOICES = 2
# What is expected of a share before validation. Corpora range from almost no bias to almost nothing else.
_PRIOR_SHARE, _PRIOR_DEVIATION = 0.3, 0.3
# A line fits a few speakers closely by chance, so this many more are imagined whom it does not fit.
_PRIOR_SPEAKERS = 4
# What is believable for one voice and for a set's spread, in standard deviations of validation's offsets.
_LARGEST_OFFSET, _WIDEST_SPREAD = 2.5, 1.25
# On validation. Other speakers may lose more, and should not lose 1%.
_MOST_CCC_LOST = 0.005
_SHARE_STEPS = 100
# Rated clips overrule validation if their mean error is over this many standard errors.
_SURPRISING_ERROR = 4


class Removal(NamedTuple):
    """How much of an offset is removed. Each field has one value, or one for each output."""

    shares: ArrayLike
    limits: ArrayLike = np.inf
    """The most that is taken from any voice."""
    reference: ArrayLike | None = None
    """The mean prediction on validation. Without it, voices are only compared with each other."""

    def of_output(self, output: int) -> "Removal":
        shares, limits, reference = (
            np.ravel(one)[output if np.ndim(one) else 0] for one in map(np.asarray, self)
        )
        return Removal(shares, limits, reference)


class ErrorSizes(NamedTuple):
    """For each output, the two parts of the errors that calibration leaves, as standard deviations."""

    clip: ArrayLike
    """What varies between one speaker's clips."""
    voice: ArrayLike
    """What all of a speaker's clips have in common."""


def voice_codes(names: pd.Series) -> np.ndarray:
    """A clip without a name is a voice of its own, which calibration leaves as it is."""
    codes = pd.factorize(names)[0]
    return np.where(codes < 0, -1 - np.arange(len(names)), codes)


def calibrate(predictions: np.ndarray, voices: np.ndarray, sets: np.ndarray, removal: Removal) -> np.ndarray:
    """Calibrate each set of clips apart from the others, without any label."""
    return corrected(predictions, biases(predictions, voices, sets, removal))


def corrected(predictions: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """The predictions less their bias. None is pushed beyond the scale, or further beyond it."""
    adjusted = (predictions - bias).clip(predictions.clip(max=-1), predictions.clip(min=1))
    return adjusted.astype(predictions.dtype)


def biases(predictions: np.ndarray, voices: np.ndarray, sets: np.ndarray, removal: Removal) -> np.ndarray:
    """For each clip, the part of its voice's offset that is taken for bias. A NaN counts for nothing."""
    found = np.zeros(predictions.shape)
    for rows in pd.Series(sets).groupby(sets).indices.values():
        for output, column in enumerate(predictions[rows].T):
            if len(own := rows[~np.isnan(column)]):
                found[own, output] = _in_one_set(
                    predictions[own, output], _grouped(voices[own]), removal.of_output(output)
                )
    return found


def lone_bias(mean: np.ndarray, clips: np.ndarray, removal: Removal) -> np.ndarray:
    """The bias of a voice that is compared with the reference alone, from the mean of its predictions.

    >>> float(lone_bias(np.array(0.3), np.array(17), Removal(shares=0.5, reference=0.1)).round(3))
    0.05
    """
    bias = np.asarray(removal.shares) * _trust(clips) * (mean - np.asarray(removal.reference))
    return bias * _believed(bias**2, np.square(removal.limits))


def with_ratings(
    bias: np.ndarray, mean_error: np.ndarray, rated: np.ndarray, sizes: ErrorSizes
) -> np.ndarray:
    """Move a voice's bias towards the mean error of its `rated` clips, as far as their noise allows."""
    left, noise = np.where(rated > 0, mean_error - bias, 0), np.square(sizes.clip) / np.maximum(rated, 1)
    expected = np.maximum(np.square(sizes.voice), left**2 - _SURPRISING_ERROR**2 * noise)
    return bias + left * np.divide(expected, expected + noise, np.zeros_like(left), where=expected > 0)


def fit_removal(
    predictions: np.ndarray,
    voices: np.ndarray,
    labels: np.ndarray,
    speakers: Sequence[Groups],
    largest_share: float = 1,
) -> Removal:
    """From validation's predictions as clips × seeds × outputs, and each output's scored speakers."""
    chosen = []
    for output, scored in enumerate(speakers):
        own = ~np.isnan(predictions[..., output]).any(axis=1)
        chosen.append(
            choose_removal(
                predictions[own, :, output],
                voices[own],
                labels[own, output],
                Groups(scored.codes[own]),
                largest_share,
            )
        )
    shares, limits = np.transpose(chosen)
    return Removal(shares, limits, np.nanmean(predictions, axis=(0, 1)))


def choose_removal(
    predictions: np.ndarray, voices: np.ndarray, labels: np.ndarray, speakers: Groups, largest_share: float
) -> tuple[float, float]:
    """One output's share and limit, from its validation predictions as clips × seeds.

    The share that leaves the least squared bias is the slope of the speakers' mean errors on their offsets.
    """
    if len(speakers) < 2:
        return 0, 0
    grouped = _grouped(voices)
    offsets = _trust(grouped.sizes)[:, None] * (grouped.means(predictions) - predictions.mean(0, np.float64))
    offsets = speakers.means(offsets[grouped.codes])
    slope = _steadied_slope(offsets, speakers.means(predictions - labels[:, None]))
    largest_offset = _LARGEST_OFFSET * math.sqrt(offsets.var(0, ddof=1).mean())
    whole = biases(predictions, voices, np.zeros(len(voices)), Removal(1, largest_offset))

    def accuracy(share: float) -> float:
        return ccc(labels[:, None], corrected(predictions, share * whole)).mean()

    uncalibrated = accuracy(0)
    least = uncalibrated - _MOST_CCC_LOST * abs(uncalibrated)
    shares = np.arange(int(min(slope, largest_share) * _SHARE_STEPS), 0, -1) / _SHARE_STEPS
    share = float(next((share for share in shares if accuracy(share) >= least), 0))
    return share, round(share * largest_offset, 4)


def error_sizes(errors: np.ndarray, speakers: Sequence[Groups]) -> ErrorSizes:
    """From calibrated predictions less their labels, and each output's scored speakers."""
    sizes = np.zeros((2, len(speakers)))
    for output, scored in enumerate(speakers):
        if freedom := scored.sizes.sum() - len(scored):
            means = scored.means(errors[:, output])
            within = np.square(errors[:, output] - means[scored.codes])[scored.codes >= 0].sum() / freedom
            sizes[:, output] = within, max(np.mean(means**2 - within / scored.sizes), 0)
    return ErrorSizes(*np.sqrt(sizes))


def _grouped(voices: np.ndarray) -> Groups:
    return Groups(pd.factorize(voices)[0])


def _in_one_set(predictions: np.ndarray, voices: Groups, removal: Removal) -> np.ndarray:
    """The clips' biases, for one output."""
    means, centre = voices.means(predictions), predictions.mean(dtype=np.float64)
    if len(voices) == 1:
        alone = lone_bias(means, voices.sizes, removal) if removal.reference is not None else np.zeros(1)
        return alone[voices.codes]
    if removal.reference is not None:
        # A shift that many voices share is their corpus's. A voice with few of the clips counts for less.
        others = 1 / np.square(voices.sizes / len(predictions)).sum() - 1
        centre += (np.asarray(removal.reference) - centre) / (1 + others / _REFERENCE_VOICES)
    bias, limit = removal.shares * _trust(voices.sizes) * (means - centre), np.asarray(removal.limits)
    bias *= _believed(bias.var(ddof=1), (limit * _WIDEST_SPREAD / _LARGEST_OFFSET) ** 2)
    return bias.clip(-limit, limit)[voices.codes]


def _trust(clips: np.ndarray) -> np.ndarray:
    return (clips - 1) / (clips - 1 + _HALF_TRUST_CLIPS)


def _believed(variance: np.ndarray, believable: np.ndarray) -> np.ndarray:
    """Voices that lie further out than validation's are taken to differ really by the excess."""
    return np.divide(believable, variance, np.ones(np.shape(variance)), where=variance > believable)


def _steadied_slope(offsets: np.ndarray, errors: np.ndarray) -> float:
    """A ridge regression on speakers × seeds, which few speakers or a loose fit pull towards the prior."""
    count, x, y = len(errors), offsets - offsets.mean(0), errors - errors.mean(0)
    xx, xy, yy = (x * x).sum(), (x * y).sum(), (y * y).sum()
    if not xx:
        return 0
    noise = (yy - xy**2 / xx + _PRIOR_SPEAKERS * yy / (count - 1)) / (count - 2 + _PRIOR_SPEAKERS)
    weight = noise / _PRIOR_DEVIATION**2
    return (xy + weight * _PRIOR_SHARE) / (xx + weight)
