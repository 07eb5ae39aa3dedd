"""Damps the directions in which a head's inputs move between clips and their copies.

With length, Whisper's features move by a hundred times their spread between clips. A penalty alone
would have to balance such large values exactly, which Adam's steps never do.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def damped_directions(changes: Sequence[np.ndarray], most: int) -> Tensor:
    """Rows for `damped`, from how far each kind of copies lies from its clips.

    The changes are pairs × inputs, in standard deviations, and the rows are their main axes. Along one
    whose changes have the size s, `damped` leaves 1 / √(1 + s²) of an input, so an axis that hardly moves
    is hardly touched.
    """
    scaled = torch.cat([torch.from_numpy(own).double() / len(own) ** 0.5 for own in changes])
    squares, pairs = torch.linalg.eigh(scaled @ scaled.T)
    squares, pairs = squares[-most:].clamp(min=1e-12), pairs[:, -most:]
    removed = 1 - (1 + squares).rsqrt()
    return ((removed / squares).sqrt()[:, None] * (pairs.T @ scaled)).float()


def damped(rows: Tensor, directions: Tensor | None) -> Tensor:
    return rows if directions is None else rows - rows @ directions.T @ directions
