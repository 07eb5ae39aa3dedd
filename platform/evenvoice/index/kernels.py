"""Scoring a gallery's blocks. Tables of bytes rule out most rows, and the rest are scored exactly.

`blocks` is made by `block_table`. `tables` has a row a query: its inner products with each stage's 16
words. `rows` and `scores` are queries × k. They arrive filled with −1 and NO_SCORE, and leave with each
query's best hit first.
"""

import numpy as np
from numba import njit

from evenvoice.codes import lanes
from evenvoice.codes.lanes import WORDS
from evenvoice.index import simd
from evenvoice.index.simd import BLOCK, LARGEST_TERM

LENGTH_UNIT = 2.0**-15
"""A decoded entry's length is stored as a 16-bit multiple of this."""
NO_SCORE = -4.0
PLANE_TABLE = 2 * WORDS
"""A byte of a code picks two words."""
BLOCKS_AHEAD = 3
"""The memory of the block this far ahead is fetched while one is scored."""
CODES, _LENGTHS, _SHORTEST, _FIRST_ROW, _COUNT = range(5)

_CACHED_BYTES = 1 << 18

compiled = njit(cache=True, nogil=True, error_model="numpy")
# Without reference counts, passing an array costs no atomic operation.
inlined = njit(forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
Array = np.ndarray


def block_table(codes: Array, lengths: Array, first_row: int, count: int) -> Array:
    """For each of a shard's blocks: where its codes and lengths are, its least length, and its rows."""
    rows = np.arange(len(codes), dtype=np.int64) * BLOCK
    addresses = codes.ctypes.data + rows * codes.shape[1], lengths.ctypes.data + rows * lengths.itemsize
    shortest = lengths.reshape(-1, BLOCK).min(axis=1)
    return np.stack([*addresses, shortest, first_row + rows, np.minimum(count - rows, BLOCK)], axis=1)


@compiled
def scan(blocks: Array, tables: Array, rows: Array, scores: Array) -> None:
    """Score every row. All the queries pass over a stretch of the gallery while it is in the cache."""
    rounded, scales, offsets = rounded_tables(tables)
    stretch = _CACHED_BYTES // (BLOCK * offsets.shape[1])
    for first in range(0, len(blocks), stretch):
        for query in range(len(tables)):
            table = tables[query], rounded[query], scales[query], offsets[query, -1] - most_rounding(tables)
            scan_blocks(blocks[first : first + stretch], table, scores[query], rows[query])
    sort_hits(scores, rows)


@compiled
def rounded_tables(tables: Array) -> tuple[Array, Array, Array]:
    """The tables in bytes, a scale for each, and an offset for each of its planes.

    Up to and including a plane, a code's rounded sum is about its exact sum · scale + offset.
    """
    stages = tables.shape[1] // WORDS
    planes = (stages + 1) // 2
    rounded = np.zeros((len(tables), planes * PLANE_TABLE), np.uint8)
    scales, offsets = np.empty(len(tables), np.float32), np.empty((len(tables), planes), np.float32)
    for query in range(len(tables)):
        widest, offset = np.float32(1e-12), 0.0
        for stage in range(stages):
            terms = lanes.load(tables, (query * stages + stage) * WORDS)
            widest = max(widest, lanes.greatest(terms) - lanes.least(terms))
        scale = np.float32(LARGEST_TERM) / widest
        scales[query] = scale
        for stage in range(stages):
            terms = lanes.load(tables, (query * stages + stage) * WORDS)
            lowest = lanes.least(terms)
            terms = lanes.times(lanes.plus(terms, lanes.repeated(-lowest)), lanes.repeated(scale))
            place = query * rounded.shape[1] + stage * WORDS
            lanes.store_as_bytes(rounded, place, lanes.plus(terms, lanes.repeated(0.5)))
            offset -= lowest * scale
            offsets[query, stage // 2] = offset
    return rounded, scales, offsets


@inlined
def most_rounding(tables: Array) -> np.float32:
    """What rounding can take from a sum: a half for each stage."""
    return np.float32(tables.shape[1] // WORDS / 2 + 1)


@inlined
def scan_blocks(blocks: Array, table: tuple, scores: Array, rows: Array) -> None:
    """`table` is one query's exact table, its rounded one, its scale, and its last offset less a slack."""
    rounded = table[1]
    for block in range(np.uint64(len(blocks))):
        upcoming = blocks[min(block + np.uint64(BLOCKS_AHEAD), np.uint64(len(blocks) - 1)), CODES]
        codes, sums = blocks[block, CODES], simd.no_sums()
        for plane in range(len(rounded) // PLANE_TABLE):
            simd.prefetch(upcoming + plane * BLOCK)
            sums = simd.add_plane(sums, codes + plane * BLOCK, rounded, plane * PLANE_TABLE)
        take_hits(blocks[block], sums, table, scores, rows)


@inlined
def sum_to_beat(block: Array, score: float, scale: float) -> np.float32:
    """Before the offset. No row of the block reaches a positive score with less."""
    return score * scale * np.float32(LENGTH_UNIT) * np.float32(block[_SHORTEST])


@inlined
def take_hits(block: Array, sums: object, table: tuple, scores: Array, rows: Array) -> bool:
    """Put the block's rows that beat the worst hit in its place. Returns whether there were any."""
    exact, _, scale, offset = table
    stages, has_taken = len(exact) // WORDS, False
    bar = sum_to_beat(block, scores[0], scale) + offset
    if scores[0] > 0 and bar > 0 and not simd.any_reaches(sums, min(bar, np.float32(65_535))):
        return False
    promising = simd.promising_rows(sums, block[_LENGTHS], scores[0] * scale * LENGTH_UNIT, offset)
    while promising:
        lane, total = np.int64(simd.lowest_set_bit(promising)), np.float32(0)
        promising &= promising - np.uint64(1)
        if lane >= block[_COUNT]:
            break
        for stage in range(stages):
            byte = simd.byte_at(block[CODES] + (stage >> 1) * BLOCK + lane)
            word = byte & 15 if stage & 1 else byte >> 4
            total += exact[np.uint64(stage * WORDS + word)]
        score = np.float32(total / (simd.two_bytes_at(block[_LENGTHS] + 2 * lane) * LENGTH_UNIT))
        row = block[_FIRST_ROW] + lane
        if _is_worse(scores[0], rows[0], score, row):
            _replace_worst(scores, rows, len(scores), score, row)
            has_taken = True
            promising &= simd.promising_rows(sums, block[_LENGTHS], scores[0] * scale * LENGTH_UNIT, offset)
    return has_taken


@inlined
def count_above(scores: Array, bar: float) -> int:
    count = 0
    for score in scores:
        count += score > bar
    return count


@inlined
def _is_worse(score: float, row: int, other_score: float, other_row: int) -> bool:
    return score < other_score or (score == other_score and row > other_row)


@inlined
def _replace_worst(scores: Array, rows: Array, size: int, score: float, row: int) -> None:
    """The first `size` hits are a heap with the worst on top."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _is_worse(scores[child + 1], rows[child + 1], scores[child], rows[child]):
            child += 1
        if not _is_worse(scores[child], rows[child], score, row):
            break
        scores[at], rows[at], at = scores[child], rows[child], child
    scores[at], rows[at] = score, row


@inlined
def sort_hits(all_scores: Array, all_rows: Array) -> None:
    for query in range(len(all_scores)):
        scores, rows = all_scores[query], all_rows[query]
        for last in range(len(scores) - 1, 0, -1):
            score, row = scores[last], rows[last]
            scores[last], rows[last] = scores[0], rows[0]
            _replace_worst(scores, rows, last, score, row)
