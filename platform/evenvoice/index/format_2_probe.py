"""The probe that indexes of format 2 were stored with. Which blocks a probe reads decides its hits.

A cell is the entries that share a prefix. The probe reads the cells from the likeliest down.
"""

from functools import cached_property

import numpy as np

from evenvoice.codes import lanes
from evenvoice.codes.lanes import WORDS
from evenvoice.index.kernels import (
    Array,
    compiled,
    count_above,
    most_rounding,
    rounded_tables,
    scan_blocks,
    sort_hits,
)
from evenvoice.index.shard_set import Hits, Probe, ShardSet
from evenvoice.index.shards import PREFIX_BITS, prefixes
from evenvoice.index.simd import BLOCK

_ENTRIES_A_CELL = 128
_BANDS = 96
_HEAD_BITS = 12
"""A cell's score is the sum of two table values: one for this many bits, and one for the rest."""


class ShardOfCells(ShardSet):
    """The one shard of such an index."""

    def _probe(self, tables: np.ndarray, probe: Probe, hits: Hits) -> None:
        budget = max(1, round(probe.effort * len(self._blocks)))
        _probe_cells(self._blocks, *self._cells, tables, probe.bar, budget, probe.wanted, *hits)

    @cached_property
    def _cells(self) -> tuple[np.ndarray, int]:
        """Each cell's first row and then the number of rows, and the length of the cells' prefixes."""
        count = self._placed[0].part.count
        bits = min((count // _ENTRIES_A_CELL).bit_length(), self._placed[0].code.bits, PREFIX_BITS)
        held = prefixes(self._shards[0].blocks).ravel()[:count] >> PREFIX_BITS - bits
        return np.searchsorted(held, np.arange((1 << bits) + 1)), bits


@compiled
def _probe_cells(
    blocks: Array,
    starts: Array,
    cell_bits: int,
    tables: Array,
    bar: float,
    budget: int,
    wanted: int,
    rows: Array,
    scores: Array,
) -> None:
    """A query ends after `budget` blocks, or once `wanted` hits score above `bar`, but never short of k."""
    rounded, scales, offsets = rounded_tables(tables)
    bands, following = np.empty(_BANDS, np.int32), np.empty(len(starts) - 1, np.int32)
    queue, seen = np.empty_like(blocks), np.empty(len(blocks), np.bool_)
    for query in range(len(tables)):
        table = tables[query], rounded[query], scales[query], offsets[query, -1] - most_rounding(tables)
        _rank_cells(tables[query], cell_bits, bands, following)
        seen[:], spent = False, 0
        for cell in bands:
            queued = 0
            while cell >= 0:
                for block in range(starts[cell] // BLOCK, -(-starts[cell + 1] // BLOCK)):
                    if not seen[block]:
                        seen[block] = True
                        for column in range(blocks.shape[1]):
                            queue[queued, column] = blocks[block, column]
                        queued += 1
                cell = following[cell]
            scan_blocks(queue[:queued], table, scores[query], rows[query])
            spent += queued
            if rows[query, 0] >= 0 and (spent >= budget or count_above(scores[query], bar) >= wanted):
                break
    sort_hits(scores, rows)


@compiled
def _rank_cells(table: Array, bits: int, bands: Array, following: Array) -> None:
    """Sort the cells into bands of falling score: `bands` has each one's first, `following` the next."""
    tail_bits = max(bits - _HEAD_BITS, 0)
    heads = _prefix_scores(table, bits - tail_bits)
    tails = _prefix_scores(table[_HEAD_BITS // 4 * WORDS :], tail_bits)
    lowest = highest = np.float32(0)
    for stage in range((bits + 3) // 4):
        terms = lanes.load(table, stage * WORDS)
        lowest, highest = lowest + lanes.least(terms), highest + lanes.greatest(terms)
    bands[:] = -1
    scale = np.float32((_BANDS - 1) / (highest - lowest + 1e-12))
    shift, mask = np.uint32(tail_bits), np.uint32(len(tails) - 1)
    scores = np.empty(len(following), np.float32)
    for cell in range(np.uint64(len(following))):
        prefix = np.uint32(cell)
        scores[cell] = heads[prefix >> shift] + tails[prefix & mask]
    # A loop of its own, which becomes vector instructions.
    for cell in range(np.uint64(len(following))):
        following[cell] = min(max(np.int32((highest - scores[cell]) * scale), 0), _BANDS - 1)
    for cell in range(np.uint64(len(following))):
        band = np.uint64(following[cell])
        following[cell], bands[band] = bands[band], cell


@compiled
def _prefix_scores(table: Array, bits: int) -> Array:
    """The score of every prefix of this length. Words that it cannot tell apart count as their mean."""
    scores, first = np.zeros(1, np.float32), 0
    while len(scores) < 1 << bits:
        children = min(WORDS, (1 << bits) // len(scores))
        merged, parents = WORDS // children, scores
        scores = np.empty(len(parents) * children, np.float32)
        for child in range(children):
            term = np.float32(table[first + child * merged : first + (child + 1) * merged].mean())
            for parent in range(np.uint64(len(parents))):
                scores[parent * np.uint64(children) + np.uint64(child)] = parents[parent] + term
        first += WORDS
    return scores
