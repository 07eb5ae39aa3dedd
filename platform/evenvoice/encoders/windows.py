"""Long clips are encoded in windows, which bounds memory."""

import math
from collections.abc import Sequence

import numpy as np

from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.errors import UserError

SHORTEST_CLIP = SAMPLE_RATE // 10
LONGEST_WINDOW = 30 * SAMPLE_RATE


def split_into_windows(waves: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[slice]]:
    """All clips' windows, and which of them are each clip's. Near-equal lengths leave no tiny last one."""
    windows: list[np.ndarray] = []
    spans = []
    for position, wave in enumerate(waves):
        if wave.ndim != 1 or len(wave) < SHORTEST_CLIP:
            raise UserError(
                f"Clip {position} has the shape {wave.shape}. "
                f"An encoder takes mono audio of at least {SHORTEST_CLIP} samples."
            )
        count = math.ceil(len(wave) / LONGEST_WINDOW)
        spans.append(slice(len(windows), len(windows) + count))
        windows += np.array_split(wave, count)
    return windows, spans


def steps_for(outputs: int, convolutions: Sequence[tuple[int, int]]) -> int:
    """The fewest inputs from which convolutions with these kernels and strides make that many outputs."""
    for kernel, stride in reversed(convolutions):
        outputs = (outputs - 1) * stride + kernel
    return outputs
