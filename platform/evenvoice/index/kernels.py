"""The two searches over a gallery's blocks. Byte tables rule out most rows, and the rest are scored exactly.

`tables` has a row a query: its inner products with each stage's 16 words. `scores` and `rows` are
queries × k. They arrive filled with NO_SCORE and −1, and leave with each query's best hit first.
"""

import numpy as np
from numba import njit

from evenvoice.codes.beam_search import WORDS
from evenvoice.index.simd import BLOCK, LARGEST_TERM, lowest_set_bit, promising_rows

LENGTH_UNIT = 2.0**-15
"""A decoded entry's length is stored as a 16-bit multiple of this."""
NO_SCORE = -4.0

_CACHED_BYTES = 1 << 18
_BLOCKS_AHEAD = 3
_BANDS = 96
_LANES = np.uint64(WORDS)

compiled = njit(cache=True, nogil=True, error_model="numpy")
# Without reference counts, passing an array costs no atomic operation.
inlined = njit(forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
Array = np.ndarray


@compiled
def scan(blocks: Array, lengths: Array, count: int, tables: Array, scores: Array, rows: Array) -> None:
    """Score every row. All the queries pass over a stretch of the gallery while it is in the cache."""
    rounded = np.zeros((len(tables), 2 * WORDS * blocks.shape[1]), np.uint8)
    scales = [_round_table(tables[query], rounded[query]) for query in range(len(tables))]
    stretch = _CACHED_BYTES // (BLOCK * blocks.shape[1])
    for first in range(0, len(blocks), stretch):
        order = np.arange(first, min(first + stretch, len(blocks)))
        for query in range(len(tables)):
            table, hits = (tables[query], rounded[query], scales[query]), (scores[query], rows[query])
            _scan_blocks(blocks, lengths, count, order, table, hits)
    for query in range(len(tables)):
        _sort_hits(scores[query], rows[query])


@compiled
def probe(
    blocks: Array,
    lengths: Array,
    cell_starts: Array,
    tables: Array,
    bar: float,
    budget: int,
    wanted: int,
    scores: Array,
    rows: Array,
) -> None:
    """Scan the prefix cells from the likeliest down.

    A query ends after `budget` blocks, or once `wanted` hits score above `bar`, but never short of k hits.
    """
    cells, count = len(cell_starts) - 1, cell_starts[-1]
    rounded = np.zeros(2 * WORDS * blocks.shape[1], np.uint8)
    cell_scores, following = np.empty(cells, np.float32), np.empty(cells, np.int32)
    bands, order, seen = (
        np.empty(_BANDS, np.int32),
        np.empty(len(blocks), np.int64),
        np.empty(len(blocks), np.bool_),
    )
    for query in range(len(tables)):
        table = tables[query], rounded, _round_table(tables[query], rounded)
        _rank_cells(tables[query], cell_scores, bands, following)
        seen[:], spent = False, 0
        for cell in bands:
            queued = 0
            while cell >= 0:
                for block in range(cell_starts[cell] // BLOCK, (cell_starts[cell + 1] + BLOCK - 1) // BLOCK):
                    if not seen[block]:
                        seen[block], order[queued] = True, block
                        queued += 1
                cell = following[cell]
            _scan_blocks(blocks, lengths, count, order[:queued], table, (scores[query], rows[query]))
            spent += queued
            if rows[query, 0] >= 0 and (spent >= budget or _passing(scores[query], bar) >= wanted):
                break
        _sort_hits(scores[query], rows[query])


@inlined
def _passing(scores: Array, bar: float) -> int:
    passing = 0
    for score in scores:
        passing += score > bar
    return passing


@compiled
def _rank_cells(table: Array, scores: Array, bands: Array, following: Array) -> None:
    """Sort the cells into bands of falling score: `bands` has each one's first, `following` the next."""
    scores[0], known, first = 0, 1, 0
    while known < len(scores):
        children = min(WORDS, len(scores) // known)
        merged = WORDS // children
        parents = scores[:known].copy()
        for child in range(children):
            term = np.float32(table[first + child * merged : first + (child + 1) * merged].mean())
            for parent in range(np.uint64(known)):
                scores[parent * np.uint64(children) + np.uint64(child)] = parents[parent] + term
        known, first = known * children, first + WORDS
    lowest = highest = np.float32(0)
    for stage in range(0, first, WORDS):
        low, high = _extremes(table, stage)
        lowest, highest = lowest + low, highest + high
    bands[:] = -1
    scale = np.float32((_BANDS - 1) / (highest - lowest + 1e-12))
    for cell in range(np.uint64(len(scores))):
        following[cell] = min(max(np.int32((highest - scores[cell]) * scale), 0), _BANDS - 1)
    for cell in range(np.uint64(len(scores))):
        band = np.uint64(following[cell])
        following[cell], bands[band] = bands[band], cell


@inlined
def _extremes(table: Array, first: int) -> tuple[np.float32, np.float32]:
    low = high = table[first]
    for word in range(_LANES):
        low, high = min(low, table[np.uint64(first) + word]), max(high, table[np.uint64(first) + word])
    return low, high


@inlined
def _round_table(table: Array, rounded: Array) -> tuple[float, float]:
    """Fill `rounded`, and return a and b such that an exact sum s has a rounded sum of at least a·s + b."""
    widest = np.float32(1e-12)
    for first in range(0, len(table), WORDS):
        low, high = _extremes(table, first)
        widest = max(widest, high - low)
    scale, offset = np.float32(LARGEST_TERM) / widest, -1.0
    for first in range(0, len(table), WORDS):
        low, _ = _extremes(table, first)
        for word in range(_LANES):
            at = np.uint64(first) + word
            rounded[at] = np.int32((table[at] - low) * scale + np.float32(0.5))
        offset -= low * scale + 0.5
    return float(scale), offset


@inlined
def _scan_blocks(blocks: Array, lengths: Array, count: int, order: Array, table: tuple, hits: tuple) -> None:
    (exact, rounded, (scale, offset)), (scores, rows) = table, hits
    for at in range(len(order)):
        block, upcoming = order[at], order[min(at + _BLOCKS_AHEAD, len(order) - 1)]
        slope = scores[0] * scale * LENGTH_UNIT
        lanes = promising_rows(blocks, lengths, block, upcoming, rounded, slope, offset)
        while lanes:
            lane = np.int64(lowest_set_bit(lanes))
            lanes &= lanes - np.uint64(1)
            row, total = block * BLOCK + lane, np.float32(0)
            if row >= count:
                break
            for stage in range(np.uint64(len(exact) // WORDS)):
                byte = blocks[block, stage >> np.uint64(1), lane]
                word = byte & 15 if stage & np.uint64(1) else byte >> 4
                total += exact[stage * _LANES + np.uint64(word)]
            score = np.float32(total / (lengths[row] * LENGTH_UNIT))
            if _is_worse(scores[0], rows[0], score, row):
                _replace_worst(scores, rows, len(scores), score, row)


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
def _sort_hits(scores: Array, rows: Array) -> None:
    for last in range(len(scores) - 1, 0, -1):
        score, row = scores[last], rows[last]
        scores[last], rows[last] = scores[0], rows[0]
        _replace_worst(scores, rows, last, score, row)
