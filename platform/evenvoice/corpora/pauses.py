"""Where to cut a recording into pieces like utterances. One that begins in mid-word is rated otherwise."""

import math
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from evenvoice.corpora.audio import SAMPLE_RATE, BadClip, read_clip

STEPS_A_SECOND, PAUSE_STEPS, _STEPS_A_READ = 50, 10, 3000
# As a share of the typical length: how far a cut may move, and the least that is left after the last one.
_LEEWAY = 0.4
FAINTEST_POWER = 1e-12


def cuts_at_pauses(
    path: Path, start: float, seconds: float, channel: int | None, typical: float, longest: float
) -> np.ndarray:
    """Times in the file, in seconds. Each is the quietest moment about `typical` seconds after the last."""
    power = _power(path, start, int(seconds * STEPS_A_SECOND), channel)
    (usual, leeway, most), cuts = piece_steps(typical, longest), [0]
    while (left := len(power) - cuts[-1]) >= most:
        lengths = np.arange(usual - leeway, max(min(most, left - leeway), usual - leeway + 1))
        # Among moments that are about as quiet, the one nearest to the typical length wins.
        costs = (power[cuts[-1] + lengths] + FAINTEST_POWER) * (1 + abs(lengths - usual) / usual)
        cuts.append(cuts[-1] + lengths[costs.argmin()])
    return (start + np.array(cuts[1:]) / STEPS_A_SECOND).round(3)


def piece_steps(typical: float, longest: float) -> tuple[int, int, int]:
    """In steps: a piece's usual length, how far a cut may move from there, and the most that it may last."""
    usual, leeway = round(typical * STEPS_A_SECOND), round(_LEEWAY * typical * STEPS_A_SECOND)
    return usual, leeway, min(usual + leeway, int(longest * STEPS_A_SECOND))


def _power(path: Path, start: float, steps: int, channel: int | None) -> np.ndarray:
    """A bad stretch counts as silence here. Its piece is refused, with the reason, when it is rated."""
    power, size = np.zeros(steps), SAMPLE_RATE // STEPS_A_SECOND
    for first, last in pairwise(np.linspace(0, steps, math.ceil(steps / _STEPS_A_READ) + 1).astype(int)):
        with suppress(BadClip, OSError):
            wave = read_clip(path, start + first / STEPS_A_SECOND, start + last / STEPS_A_SECOND, channel)
            power[first:last] = np.resize(wave, (last - first, size)).var(axis=1)
    return np.convolve(power, np.ones(PAUSE_STEPS), "same")
