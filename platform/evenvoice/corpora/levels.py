"""What a clip's levels reveal: silence, channels that cancel, and floats in an integer's range."""

from collections.abc import Iterable

import numpy as np

from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.corpora.sound import BadClip

STRETCH_SAMPLES = SAMPLE_RATE // 40
# Fewer stretches than these, which make 0.1 s, may be a click.
LOUD_STRETCHES = 4
HALF_A_16_BIT_STEP = 2**-16
FAINT, FAINT_IN_8_BITS = 10 ** (-60 / 20), 2**-7
# Below this, a room's rumble swells and fades by chance.
RUMBLE_HZ = 150
# How far the loud stretches rise above the quiet ones: 1.2 in white noise, up to 1.6 in brown noise.
STEADY_RATIO, QUIET_SHARE = 1.7, 0.2
# For two equally loud channels, this is a correlation under -0.5.
CANCELLED_POWER_RATIO = 3
# The peaks that floats may have at each full scale. A recorder's or a filter's may go well past 1.
PEAKS_BY_FULL_SCALE = {1: (0, 2**4), 2**15: (2**8, 2**17), 2**23: (2**17, 2**24), 2**31: (2**24, 2**32)}
GLITCH_SAMPLES = 16


def is_silent(clip: np.ndarray, is_8_bit: bool) -> bool:
    """Whether the clip holds next to nothing, or only a faint and steady noise such as dither.

    Quiet speech is as faint, but its level rises and falls. A constant offset counts for nothing.
    """
    levels = _levels(clip)
    if _loud(levels) < HALF_A_16_BIT_STEP:
        return True
    faint = FAINT_IN_8_BITS if is_8_bit else FAINT
    # Rumble may double the level of a faint noise.
    if _loud(levels) >= 2 * faint:
        return False
    # This import takes a second, and few clips are faint.
    from scipy import signal

    high_pass = signal.butter(2, RUMBLE_HZ, "highpass", fs=SAMPLE_RATE, output="sos")
    # Zeros that pad a noise do not make it unsteady.
    levels = _levels(signal.sosfilt(high_pass, clip - clip[0]))[levels > 0]
    return bool(_loud(levels) < min(faint, STEADY_RATIO * np.quantile(levels, QUIET_SHARE)))


def _levels(clip: np.ndarray) -> np.ndarray:
    return clip[: len(clip) // STRETCH_SAMPLES * STRETCH_SAMPLES].reshape(-1, STRETCH_SAMPLES).std(axis=1)


def _loud(levels: np.ndarray) -> float:
    return float(np.sort(levels)[-LOUD_STRETCHES:][0])


class Phases:
    """Gathers how a clip's channels vary together, a block at a time."""

    def __init__(self) -> None:
        self._frames, self._sums, self._products = 0, np.zeros(1), np.zeros((1, 1))

    def add(self, block: np.ndarray) -> None:
        if block.shape[1] > 1:
            channels = np.ascontiguousarray(block.T, np.float64)
            self._frames += len(block)
            self._sums = self._sums + channels.sum(axis=1)
            self._products = self._products + np.einsum("if,jf->ij", channels, channels)

    def signs(self) -> np.ndarray:
        """-1 for each channel to invert, and 1 for the others. The first is never inverted."""
        covariance = self._products - np.outer(self._sums, self._sums) / max(self._frames, 1)
        signs = np.where(covariance[covariance.diagonal().argmax()] < 0, -1, 1).astype(np.float32)
        cancels = signs @ covariance @ signs > CANCELLED_POWER_RATIO * covariance.sum()
        return signs * signs[0] if cancels else np.ones_like(signs)


def full_scale(blocks: Iterable[np.ndarray]) -> int:
    """1 for usual floats, and the integer's range for those that were saved without being divided by it."""
    peak = max(map(_peak, blocks), default=0.0)
    for scale, (lowest, highest) in PEAKS_BY_FULL_SCALE.items():
        if lowest <= peak <= highest:
            return scale
    raise BadClip(
        f"the samples reach {peak:.3g}, which fits neither [-1, 1] nor an integer's range; "
        "divide them by their full scale"
    )


def _peak(block: np.ndarray) -> float:
    """It passes over a few wild samples, which say nothing about the scale of the rest."""
    sizes = np.abs(block[np.isfinite(block)])
    high = np.sort(sizes[sizes > PEAKS_BY_FULL_SCALE[1][1]])
    return float(high[-GLITCH_SAMPLES]) if len(high) >= GLITCH_SAMPLES else 0.0
