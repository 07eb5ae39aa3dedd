"""The two kinds of file in which a coded gallery keeps its entries.

An entry's key is the first 24 bits of its code, followed by 40 bits of its name's hash. A shard holds the
entries in one range of keys, so similar voices lie together. The directory holds each key with its two
halves swapped, and so leads from a name to its shard. An update therefore rewrites one file of each kind.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from evenvoice.codes.tree import sorting_order
from evenvoice.index.arrays import ArrayFile, Layout
from evenvoice.index.names import Names
from evenvoice.index.simd import BLOCK

PREFIX_BITS, HASH_BITS = 24, 40
LAST_KEY = 2**64 - 1


@dataclass(frozen=True, eq=False)
class Part:
    """A shard or a part of the directory. Its range of keys ends where the next one's starts."""

    first_key: int
    count: int
    file: ArrayFile
    derived: dict = field(default_factory=dict, repr=False)
    """What searches work out from the file. It outlasts an update that leaves this part alone."""

    def __reduce__(self) -> tuple:
        return Part, (self.first_key, self.count, self.file)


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
        return Voiceprints(*(column.take(rows, axis=0) for column in self))


class Shard(NamedTuple):
    """A shard's arrays. Rows are sorted by code and then by name."""

    blocks: np.ndarray
    """The codes, as blocks × bytes × 64 rows."""
    lengths: np.ndarray
    """Padded to whole blocks."""
    vectors: np.ndarray
    names: Names

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> "Shard":
        blocks, lengths, vectors, *names = arrays
        return cls(blocks, lengths, vectors, Names(*names))

    @staticmethod
    def layout(count: int, bits: int, kept_dimension: int) -> Layout:
        blocks = -(-count // BLOCK)
        return [
            (np.uint8, (blocks, -(-bits // 8), BLOCK)),
            (np.uint16, (blocks * BLOCK,)),
            (np.float16, (count, kept_dimension)),
            *Names.layout(count),
        ]

    def rows(self) -> "Rows":
        codes, count = self.blocks.transpose(0, 2, 1).reshape(-1, self.blocks.shape[1]), len(self.names)
        return Rows(self.names, Voiceprints(codes[:count], self.lengths[:count], self.vectors))


@dataclass(frozen=True, eq=False)
class Rows:
    """Named voiceprints on their way into shards."""

    KIND: ClassVar[str] = "shard"
    MOST: ClassVar[int] = 1 << 16
    """The most that one file holds."""
    UNCUT_BITS: ClassVar[int] = 0
    """Keys that differ only in this many last bits stay in one file."""

    names: Names
    prints: Voiceprints

    @classmethod
    def read(cls, file: ArrayFile) -> "Rows":
        return Shard.of(file.arrays()).rows()

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(
            Names.joined([part.names for part in parts]), Voiceprints.joined([p.prints for p in parts])
        )

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.names.take(rows), self.prints.take(rows))

    def keys(self) -> np.ndarray:
        return prefixes(self.prints.codes).astype(np.uint64) << HASH_BITS | self.names.hashes() >> PREFIX_BITS

    def to_arrays(self) -> list[np.ndarray]:
        """In the layout of `Shard`."""
        codes = self.prints.codes
        order = sorting_order(codes, lambda tied: np.argsort(self.names.take(tied).order()))
        padded = np.pad(order, (0, -len(order) % BLOCK), "edge")
        blocks = codes.take(padded, axis=0).reshape(-1, BLOCK, codes.shape[1]).transpose(0, 2, 1)
        names = self.names.take(order).to_arrays()
        return [blocks, self.prints.lengths[padded], self.prints.vectors[order], *names]


@dataclass(frozen=True, eq=False)
class Listings:
    """Swapped keys on their way into the directory."""

    KIND: ClassVar[str] = "directory"
    MOST: ClassVar[int] = 1 << 18
    UNCUT_BITS: ClassVar[int] = PREFIX_BITS

    values: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> "Listings":
        return cls(keys << PREFIX_BITS | keys >> HASH_BITS)

    @classmethod
    def read(cls, file: ArrayFile) -> "Listings":
        return cls(*file.arrays())

    @classmethod
    def joined(cls, parts: Sequence["Listings"]) -> "Listings":
        return cls(np.concatenate([part.values for part in parts]))

    def take(self, rows: np.ndarray) -> "Listings":
        return Listings(self.values[rows])

    def keys(self) -> np.ndarray:
        return self.values

    def shard_keys(self) -> np.ndarray:
        return self.values << HASH_BITS | self.values >> PREFIX_BITS

    def to_arrays(self) -> list[np.ndarray]:
        return [np.sort(self.values)]


def prefixes(codes: np.ndarray) -> np.ndarray:
    """The first 24 bits of each code, as a number. The bytes of a code lie along axis 1."""
    numbers = np.zeros(codes[:, 0].shape, np.int32)
    for byte in range(min(codes.shape[1], PREFIX_BITS // 8)):
        numbers |= codes[:, byte].astype(np.int32) << PREFIX_BITS - 8 * (byte + 1)
    return numbers


def first_keys(parts: Sequence[Part]) -> np.ndarray:
    return np.array([part.first_key for part in parts], np.uint64)


def by_range(starts: np.ndarray, values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """For each range that holds some of the values: its number, and those values' places."""
    owners = np.searchsorted(starts, values, "right") - 1
    order = np.argsort(owners, kind="stable")
    numbers, firsts = np.unique(owners[order], return_index=True)
    return zip(numbers.tolist(), np.split(order, firsts[1:]), strict=False)
