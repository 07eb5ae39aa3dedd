"""Names in UTF-8, end to end, so that each costs its own length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from evenvoice.index.arrays import Layout


@dataclass(frozen=True, eq=False)
class Names:
    offsets: np.ndarray
    """Where each name starts in `text`, and then the end of the last."""
    text: np.ndarray

    @classmethod
    def of(cls, names: Sequence[bytes] | np.ndarray) -> "Names":
        if not isinstance(names, np.ndarray):
            return cls._from_arrow(pa.array(names, pa.large_binary()))
        lengths = np.strings.str_len(names)
        padded = np.ascontiguousarray(names).view(np.uint8).reshape(len(names), names.itemsize)
        return cls(np.r_[0, lengths.cumsum()], padded[np.arange(names.itemsize) < lengths[:, None]])

    @classmethod
    def joined(cls, parts: Sequence["Names"]) -> "Names":
        return cls._from_arrow(pa.concat_arrays([part._arrow() for part in parts]))

    @staticmethod
    def layout(count: int) -> Layout:
        return [(np.unsignedinteger, (count + 1,)), (np.uint8, (None,))]

    def to_arrays(self) -> list[np.ndarray]:
        return [self.offsets.astype(np.min_scalar_type(len(self.text))), self.text]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> str:
        return self.text[self.offsets[row] : self.offsets[row + 1]].tobytes().decode()

    def take(self, rows: np.ndarray) -> "Names":
        starts = self.offsets[rows].astype(np.int64)
        lengths = self.offsets[rows + 1].astype(np.int64) - starts
        offsets = np.r_[0, lengths.cumsum()]
        return Names(offsets, self.text[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])])

    def as_text(self) -> np.ndarray:
        return self._arrow().cast(pa.large_string()).to_numpy(zero_copy_only=False).astype(str)

    def order(self) -> np.ndarray:
        return pc.sort_indices(self._arrow()).to_numpy().astype(np.int64)

    def places_in(self, others: "Names") -> np.ndarray:
        """Where each name is among the others, or −1."""
        return pc.index_in(self._arrow(), others._arrow()).fill_null(-1).to_numpy().astype(np.int64)

    def hashes(self) -> np.ndarray:
        """64 bits a name. Stored indexes depend on these values."""
        text = self.text.view()
        text.flags.writeable = False  # As when mapped from disk, or Numba would compile the loop twice.
        return _hashes(self.offsets.astype(np.int64), text)

    def _arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets.astype(np.int64)), pa.py_buffer(self.text)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    @classmethod
    def _from_arrow(cls, names: pa.Array) -> "Names":
        _, offsets, text = names.buffers()
        ends = np.frombuffer(offsets, np.int64, len(names) + 1)
        return cls(ends, np.frombuffer(text, np.uint8, ends[-1]))


@njit(cache=True, nogil=True, boundscheck=True)
def _hashes(offsets: np.ndarray, text: np.ndarray) -> np.ndarray:
    """FNV-1a, and then SplitMix64's mixing, since the high bits choose a name's file."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for at in range(offsets[row], offsets[row + 1]):
            value = (value ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
        value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        hashes[row] = value ^ (value >> np.uint64(31))
    return hashes
