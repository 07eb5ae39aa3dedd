"""A gallery of codes, in shards. Its rows are numbered through the shards, in their order."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenvoice.codes.nested import STAGE_BITS
from evenvoice.codes.tree import walk
from evenvoice.index.coder import Coder
from evenvoice.index.names import Names
from evenvoice.index.shard_set import PlacedShard, ShardSet
from evenvoice.index.shards import (
    HASH_BITS,
    PREFIX_BITS,
    Listings,
    Part,
    Shard,
    by_range,
    first_keys,
    prefixes,
)
from evenvoice.index.simd import BLOCK
from evenvoice.store.vectors import unit_rows

_DECODED_ROWS = 8192


@dataclass(frozen=True, eq=False)
class CodedGallery:
    """A file is checked against its digest when it is first read."""

    whitener: Coder
    shards: list[Part]
    directory: list[Part]

    def __len__(self) -> int:
        return int(self.first_rows[-1])

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Each shard's first row, and then the number of rows."""
        return np.cumsum([0, *(part.count for part in self.shards)])

    @property
    def prefix_stages(self) -> int:
        """How many stages of their codes the entries of one block have about in common."""
        bits = min((len(self) // BLOCK).bit_length() or 1, self.whitener.code.bits, PREFIX_BITS)
        return -(-bits // STAGE_BITS)

    @cached_property
    def placed_shards(self) -> list[PlacedShard]:
        return [
            PlacedShard(part, first_row, self.whitener.code, self.whitener.kept_dimension)
            for part, first_row in zip(self.shards, self.first_rows.tolist(), strict=False)
        ]

    @cached_property
    def shard_set(self) -> ShardSet:
        """For searching in this process."""
        return ShardSet(self.placed_shards)

    def check(self) -> None:
        for number in range(len(self.shards)):
            self.shard(number)
        for number in range(len(self.directory)):
            self.listings(number)

    def shard(self, number: int) -> Shard:
        return self.placed_shards[number].read()

    def listings(self, number: int) -> np.ndarray:
        return self.directory[number].file.arrays([(np.uint64, (self.directory[number].count,))])[0]

    def names(self, rows: np.ndarray) -> Names:
        parts, places = [Names.of([])], [np.empty(0, np.int64)]
        for shard, own_rows, among in self._shards_of(rows):
            parts.append(shard.names.take(own_rows))
            places.append(among)
        return Names.joined(parts).take(np.argsort(np.concatenate(places)))

    def kept_vectors(self, rows: np.ndarray) -> np.ndarray:
        vectors = np.empty((len(rows), self.whitener.kept_dimension), np.float16)
        for shard, own_rows, among in self._shards_of(rows):
            vectors[among] = shard.vectors[own_rows]
        return vectors

    def scored_vectors(self) -> Iterator[np.ndarray]:
        """What a query is compared with in the end, for all rows, a part at a time."""
        for number in range(len(self.shards)):
            prints = self.shard(number).rows().prints
            for start in range(0, len(prints.codes), _DECODED_ROWS):
                rows = slice(start, start + _DECODED_ROWS)
                if self.whitener.keeps_vectors:
                    yield prints.vectors[rows]
                else:
                    yield unit_rows(self.whitener.code.decode(prints.codes[rows]))

    def rows_of(self, names: Names) -> np.ndarray:
        """Each name's row, or −1. Names may share a hash, so the shards have the last word."""
        if len(self.shards) == 1:  # An index of format 2 has no directory to ask.
            return names.places_in(self.shard(0).names)
        rows = np.full(len(names), -1)
        asking, keys = self._listed_keys(names)
        for number, among in by_range(first_keys(self.shards), keys):
            places = names.take(asking[among]).places_in(self.shard(number).names)
            rows[asking[among][places >= 0]] = self.first_rows[number] + places[places >= 0]
        return rows

    def rows_with_codes(self, codes: np.ndarray, most: int) -> np.ndarray:
        """For each code, the first rows that hold it, and then −1."""
        rows, filled = np.full((len(codes), most), -1), np.zeros(len(codes), int)
        least_keys, starts = prefixes(codes).astype(np.uint64) << HASH_BITS, first_keys(self.shards)
        first, last = (
            np.searchsorted(starts, least_keys + end, "right") - 1 for end in (0, 2**HASH_BITS - 1)
        )
        for number in range(first.min(), last.max() + 1):
            if len(asking := np.flatnonzero((first <= number) & (number <= last))):
                blocks, count = self.shard(number).blocks, self.shards[number].count
                leaves = walk(blocks, count, codes[asking], self.whitener.code.bits) + self.first_rows[number]
                found = leaves[:, :1] + np.arange(most) - filled[asking, None]
                rows[asking] = np.where(
                    (leaves[:, :1] <= found) & (found < leaves[:, 1:]), found, rows[asking]
                )
                filled[asking] += leaves[:, 1] - leaves[:, 0]
        return rows

    def _shards_of(self, rows: np.ndarray) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
        """Each shard that holds some of the rows, with their numbers in it and their places in `rows`."""
        for number, among in by_range(self.first_rows, rows):
            yield self.shard(number), rows[among] - self.first_rows[number], among
            # A process that leaves the search to workers would in time hold every shard.
            if "shard_set" not in vars(self):
                self.shards[number].file.release_memory()

    def _listed_keys(self, names: Names) -> tuple[np.ndarray, np.ndarray]:
        """Every key that the directory has under one of the names' hashes, after that name's place."""
        asking, found = [np.empty(0, np.int64)], [np.empty(0, np.uint64)]
        least = names.hashes() >> PREFIX_BITS << PREFIX_BITS
        for number, among in by_range(first_keys(self.directory), least) if self.directory else ():
            listings = self.listings(number)
            starts = np.searchsorted(listings, least[among])
            counts = np.searchsorted(listings, least[among] + (2**PREFIX_BITS - 1), "right") - starts
            asking.append(among.repeat(counts))
            found.append(
                listings[(starts + counts - counts.cumsum()).repeat(counts) + np.arange(counts.sum())]
            )
        return np.concatenate(asking), Listings(np.concatenate(found)).shard_keys()
