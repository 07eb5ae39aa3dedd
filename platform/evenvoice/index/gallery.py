"""An index's entries, in the order and layout that the searches read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evenvoice.codes.tree import sorting_order
from evenvoice.index.simd import BLOCK

_ENTRIES_A_CELL = 128
_MOST_CELL_BITS = 24


class Voiceprints(NamedTuple):
    """Coded entries, a row each."""

    codes: np.ndarray
    lengths: np.ndarray
    """Of the decoded codes. They follow from the codes, and are kept to spare a search the decoding."""
    vectors: np.ndarray
    """For rescoring, in float16. No columns unless the index keeps them."""

    @classmethod
    def joined(cls, parts: Sequence["Voiceprints"]) -> "Voiceprints":
        return cls(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "Voiceprints":
        return Voiceprints(*(column[rows] for column in self))


@dataclass(frozen=True, eq=False)
class Gallery:
    """Rows are sorted by code and then by name, so the order of enrolment leaves no trace."""

    names: np.ndarray
    """In UTF-8."""
    blocks: np.ndarray
    """The codes, as blocks × bytes × 64 rows."""
    lengths: np.ndarray
    """Padded to whole blocks."""
    cell_starts: np.ndarray
    """The first row of each prefix of some length, and then the number of rows."""
    vectors: np.ndarray

    def __post_init__(self) -> None:
        # As when mapped from disk, or Numba would compile each search twice.
        for array in vars(self).values():
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.names)

    def voiceprints(self) -> Voiceprints:
        codes = self.blocks.transpose(0, 2, 1).reshape(-1, self.blocks.shape[1])
        return Voiceprints(codes[: len(self)], self.lengths[: len(self)], self.vectors)


def arrange(names: np.ndarray, prints: Voiceprints, bits: int) -> Gallery:
    order = sorting_order(prints.codes, names)
    padded = np.pad(order, (0, -len(order) % BLOCK), "edge")
    width = prints.codes.shape[1]
    blocks = np.empty((len(padded) // BLOCK, width, BLOCK), np.uint8)
    for first in range(0, len(blocks), 1024):
        rows = padded[first * BLOCK : (first + 1024) * BLOCK]
        blocks[first : first + 1024] = prints.codes[rows].reshape(-1, BLOCK, width).transpose(0, 2, 1)
    cell_bits = min((len(order) // _ENTRIES_A_CELL).bit_length(), bits, _MOST_CELL_BITS)
    prefixes = np.zeros(len(order), np.int32)
    for byte in range(min(width, _MOST_CELL_BITS // 8)):
        prefixes |= prints.codes[:, byte].astype(np.int32) << _MOST_CELL_BITS - 8 * (byte + 1)
    sizes = np.bincount(prefixes >> _MOST_CELL_BITS - cell_bits, minlength=1 << cell_bits)
    return Gallery(
        names=names[order],
        blocks=blocks,
        lengths=prints.lengths[padded],
        cell_starts=np.r_[0, sizes.cumsum()],
        vectors=prints.vectors[order],
    )
