"""Searching some of a gallery's shards: all of them in a small index, or one worker's share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evenvoice.index import kernels
from evenvoice.index.shards import PREFIX_BITS, Part, Shard, prefixes
from evenvoice.index.simd import BLOCK


class Hits(NamedTuple):
    """Queries × k, best first. Where there is no hit, the row is −1 and the score NaN."""

    rows: np.ndarray
    scores: np.ndarray
    """The cosine between the whitened query and the entry."""

    @classmethod
    def best_of(cls, parts: Sequence["Hits"]) -> "Hits":
        """Merge the hits of different shards. As in one scan, the earlier row wins a tie."""
        rows, scores = (np.concatenate(columns, axis=1) for columns in zip(*parts, strict=True))
        best = np.lexsort((rows, -scores))[:, : parts[0].rows.shape[1]]
        return cls(np.take_along_axis(rows, best, axis=1), np.take_along_axis(scores, best, axis=1))


class Probe(NamedTuple):
    """How far a probe reads: up to `effort` of the shards, or until `wanted` hits score above `bar`."""

    cell_bits: int
    effort: float
    bar: float
    wanted: int


@dataclass(frozen=True, eq=False)
class PlacedShard:
    """A shard with its place in one version of the gallery."""

    part: Part
    first_row: int
    last_key: int
    bits: int
    kept_dimension: int

    def read(self) -> Shard:
        if "shard" not in self.part.derived:
            layout = Shard.layout(self.part.count, self.bits, self.kept_dimension)
            self.part.derived["shard"] = Shard.of(self.part.file.arrays(layout))
        return self.part.derived["shard"]

    def copy_codes(self) -> None:
        """For a worker: on a network volume, a file that another machine deletes cannot be read on."""
        shard = self.read()
        self.part.derived["shard"] = shard._replace(blocks=shard.blocks.copy(), lengths=shard.lengths.copy())
        self.part.file.release_memory()

    def cells(self, cell_bits: int) -> np.ndarray:
        """Three rows: the prefixes in the shard's range, their first blocks, and the ends of their blocks."""
        first, last = (key >> 64 - cell_bits for key in (self.part.first_key, self.last_key))
        if (key := (cell_bits, first, last)) not in self.part.derived:
            held = prefixes(self.read().blocks).ravel()[: self.part.count] >> PREFIX_BITS - cell_bits
            cells = np.arange(first, last + 2, dtype=np.int32)
            starts = np.searchsorted(held, cells)
            ranges = cells[:-1], starts[:-1] // BLOCK, -(-starts[1:] // BLOCK)
            self.part.derived[key] = np.stack(ranges, dtype=np.int32)
        return self.part.derived[key]


class ShardSet:
    """The kernels get the blocks' addresses, so the shards are searched as one without being copied."""

    def __init__(self, shards: Sequence[PlacedShard]) -> None:
        self._placed = shards
        # These keep the addresses valid.
        self._shards = [placed.read() for placed in shards]
        self._blocks = np.concatenate(
            [
                kernels.block_table(shard.blocks, shard.lengths, placed.first_row, placed.part.count)
                for placed, shard in zip(shards, self._shards, strict=True)
            ]
        )
        self._cells: dict[int, np.ndarray] = {}

    def search(self, tables: np.ndarray, k: int, probe: Probe | None) -> Hits:
        """Scans, unless `probe` is given. Where there is no hit, the score is below every cosine."""
        hits = Hits(np.full((len(tables), k), -1), np.full((len(tables), k), kernels.NO_SCORE, np.float32))
        if probe is None:
            kernels.scan(self._blocks, tables, *hits)
        else:
            cells, budget = self._cells_of(probe.cell_bits), max(1, round(probe.effort * len(self._blocks)))
            kernels.probe(
                self._blocks, cells, probe.cell_bits, tables, probe.bar, budget, probe.wanted, *hits
            )
        return hits

    def _cells_of(self, cell_bits: int) -> np.ndarray:
        if cell_bits not in self._cells:
            parts, first_block = [], 0
            for placed, shard in zip(self._placed, self._shards, strict=True):
                parts.append(
                    placed.cells(cell_bits) + np.array([[0], [first_block], [first_block]], np.int32)
                )
                first_block += len(shard.blocks)
            self._cells[cell_bits] = np.concatenate(parts, axis=1)
        return self._cells[cell_bits]
