"""What FAISS's codecs have in common."""

from typing import TYPE_CHECKING

import numpy as np

from evenvoice.codes.baselines import principal_axes
from evenvoice.codes.scoring import Codec
from evenvoice.store.vectors import unit_rows

if TYPE_CHECKING:
    import faiss

ROTATION_ROWS = 6144


def leading_axes(entries: np.ndarray, count: int) -> np.ndarray:
    axes = principal_axes(entries)[:count]
    return np.pad(axes, ((0, count - len(axes)), (0, 0)))


def matrix_of(transform: "faiss.LinearTransform") -> np.ndarray:
    import faiss

    return faiss.vector_to_array(transform.A).reshape(transform.d_out, transform.d_in)


def stage_size(bits: int, wanted: int) -> int:
    """The number of bits, up to 8, that divides the width and is nearest to the wanted one."""
    return min((size for size in range(8, 0, -1) if bits % size == 0), key=lambda size: abs(size - wanted))


def additive_codec(quantiser: "faiss.AdditiveQuantizer") -> Codec:
    """No length is stored, since the decoded entry is scaled to unit length."""
    return Codec(quantiser.compute_codes, lambda codes: unit_rows(quantiser.decode(codes)))


def faiss_seed(seed: int) -> int:
    return seed % 2**31
