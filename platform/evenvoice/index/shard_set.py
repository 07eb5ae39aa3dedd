"""Searching some of a gallery's shards: all of them in a small index, or one worker's share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evenvoice.codes.nested import STAGE_BITS, NestedCode
from evenvoice.index import kernels, probing
from evenvoice.index.shards import Part, Shard

_RANKED_AT_ONCE = 1 << 26
"""A probe holds a byte for each pair of a query and a block."""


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
    """How far a probe reads. `probing.probe` says what each of these does."""

    prefix_stages: int
    effort: float
    margin: float
    bar: float
    wanted: int


@dataclass(frozen=True, eq=False)
class PlacedShard:
    """A shard with its place in one version of the gallery."""

    part: Part
    first_row: int
    code: NestedCode
    kept_dimension: int

    def read(self) -> Shard:
        if "shard" not in self.part.derived:
            layout = Shard.layout(self.part.count, self.code.bits, self.kept_dimension)
            self.part.derived["shard"] = Shard.of(self.part.file.arrays(layout))
        return self.part.derived["shard"]

    def copy_codes(self) -> None:
        """For a worker: on a network volume, a file that another machine deletes cannot be read on."""
        shard = self.read()
        self.part.derived["shard"] = shard._replace(blocks=shard.blocks.copy(), lengths=shard.lengths.copy())
        self.part.file.release_memory()

    def signposts(self, stages: int) -> np.ndarray:
        if stages not in self.part.derived:
            prefix = self.code.cut(stages * STAGE_BITS)
            self.part.derived[stages] = probing.signposts_of(self.read().blocks, prefix)
        return self.part.derived[stages]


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
        self._signposts: dict[int, np.ndarray] = {}

    def search(self, tables: np.ndarray, k: int, probe: Probe | None) -> Hits:
        """Scans, unless `probe` is given. Where there is no hit, the score is below every cosine."""
        hits = Hits(np.full((len(tables), k), -1), np.full((len(tables), k), kernels.NO_SCORE, np.float32))
        if probe is None:
            kernels.scan(self._blocks, tables, *hits)
        else:
            self._probe(tables, probe, hits)
        return hits

    def _probe(self, tables: np.ndarray, probe: Probe, hits: Hits) -> None:
        if (stages := probe.prefix_stages) not in self._signposts:
            signposts = np.concatenate([placed.signposts(stages) for placed in self._placed])
            self._signposts[stages] = probing.in_blocks(signposts)
        gallery = self._blocks, self._signposts[stages], stages
        step = max(_RANKED_AT_ONCE // len(self._blocks), 1)
        for first in range(0, len(tables), step):
            part = slice(first, first + step)
            rows, scores = hits.rows[part], hits.scores[part]
            probing.probe(
                *gallery, tables[part], probe.effort, probe.margin, probe.bar, probe.wanted, rows, scores
            )
