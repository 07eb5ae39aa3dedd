"""The two searches over a gallery's blocks. Byte tables rule out most rows, and the rest are scored exactly.

`blocks` is made by `block_table`. `tables` has a row a query: its inner products with each stage's 16
words. `rows` and `scores` are queries × k. They arrive filled with −1 and NO_SCORE, and leave with each
query's best hit first.
"""

import numpy as np
from numba import njit

from evenvoice.codes.beam_search import WORDS
from evenvoice.index.simd import BLOCK, LARGEST_TERM, byte_at, lowest_set_bit, promising_rows, two_bytes_at

LENGTH_UNIT = 2.0**-15
"""A decoded entry's length is stored as a 16-bit multiple of this."""
NO_SCORE = -4.0

_CACHED_BYTES = 1 << 18
_BLOCKS_AHEAD = 3
_BANDS = 96
_HEAD_BITS = 12
"""A cell's score is the sum of two table values: one for this many bits, and one for the rest."""
_CODES, _LENGTHS, _FIRST_ROW, _COUNT = range(4)
_LANES = np.uint64(WORDS)

compiled = njit(cache=True, nogil=True, error_model="numpy")
# Without reference counts, passing an array costs no atomic operation.
inlined = njit(forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
Array = np.ndarray


def block_table(codes: Array, lengths: Array, first_row: int, count: int) -> Array:
    """A row for each of a shard's blocks: the addresses of its codes and lengths, and which rows it holds."""
    rows = np.arange(len(codes), dtype=np.int64) * BLOCK
    addresses = codes.ctypes.data + rows * codes.shape[1], lengths.ctypes.data + rows * lengths.itemsize
    return np.stack([*addresses, first_row + rows, np.minimum(count - rows, BLOCK)], axis=1)


@compiled
def scan(blocks: Array, tables: Array, rows: Array, scores: Array) -> None:
    """Score every row. All the queries pass over a stretch of the gallery while it is in the cache."""
    width = _code_bytes(tables)
    rounded = np.zeros((len(tables), 2 * WORDS * width), np.uint8)
    scales = [_round_table(tables[query], rounded[query]) for query in range(len(tables))]
    stretch = _CACHED_BYTES // (BLOCK * width)
    for first in range(0, len(blocks), stretch):
        for query in range(len(tables)):
            table, hits = (tables[query], rounded[query], scales[query]), (scores[query], rows[query])
            _scan_blocks(blocks[first : first + stretch], table, hits)
    for query in range(len(tables)):
        _sort_hits(scores[query], rows[query])


@compiled
def probe(
    blocks: Array,
    cells: Array,
    cell_bits: int,
    tables: Array,
    bar: float,
    budget: int,
    wanted: int,
    rows: Array,
    scores: Array,
) -> None:
    """Scan the prefix cells from the likeliest down. `cells` has their prefixes and their ranges of blocks.

    A query ends after `budget` blocks, or once `wanted` hits score above `bar`, but never short of k hits.
    """
    rounded = np.zeros(2 * WORDS * _code_bytes(tables), np.uint8)
    bands, following = np.empty(_BANDS, np.int32), np.empty(cells.shape[1], np.int32)
    queue, seen = np.empty_like(blocks), np.empty(len(blocks), np.bool_)
    for query in range(len(tables)):
        table = tables[query], rounded, _round_table(tables[query], rounded)
        _rank_cells(tables[query], cells[0], cell_bits, bands, following)
        seen[:], spent = False, 0
        for cell in bands:
            queued = 0
            while cell >= 0:
                for block in range(np.uint64(cells[1, cell]), np.uint64(cells[2, cell])):
                    if not seen[block]:
                        seen[block] = True
                        # Copied, so that the scan knows the next blocks' addresses without a cache miss.
                        for column in range(_COUNT + 1):
                            queue[np.uint64(queued), column] = blocks[block, column]
                        queued += 1
                cell = following[cell]
            _scan_blocks(queue[:queued], table, (scores[query], rows[query]))
            spent += queued
            if rows[query, 0] >= 0 and (spent >= budget or _passing(scores[query], bar) >= wanted):
                break
        _sort_hits(scores[query], rows[query])


@inlined
def _code_bytes(tables: Array) -> int:
    return (tables.shape[1] // WORDS + 1) // 2


@inlined
def _passing(scores: Array, bar: float) -> int:
    passing = 0
    for score in scores:
        passing += score > bar
    return passing


@compiled
def _rank_cells(table: Array, prefixes: Array, bits: int, bands: Array, following: Array) -> None:
    """Sort the cells into bands of falling score: `bands` has each one's first, `following` the next."""
    tail_bits = max(bits - _HEAD_BITS, 0)
    heads = _prefix_scores(table, bits - tail_bits)
    tails = _prefix_scores(table[_HEAD_BITS // 4 * WORDS :], tail_bits)
    lowest = highest = np.float32(0)
    for stage in range((bits + 3) // 4):
        low, high = _extremes(table, stage * WORDS)
        lowest, highest = lowest + low, highest + high
    bands[:] = -1
    scale = np.float32((_BANDS - 1) / (highest - lowest + 1e-12))
    shift, mask = np.uint32(tail_bits), np.uint32(len(tails) - 1)
    scores = np.empty(len(prefixes), np.float32)
    for cell in range(np.uint64(len(prefixes))):
        prefix = np.uint32(prefixes[cell])
        scores[cell] = heads[prefix >> shift] + tails[prefix & mask]
    # A loop of its own, which becomes vector instructions.
    for cell in range(np.uint64(len(prefixes))):
        following[cell] = min(max(np.int32((highest - scores[cell]) * scale), 0), _BANDS - 1)
    for cell in range(np.uint64(len(prefixes))):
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
def _scan_blocks(blocks: Array, table: tuple, hits: tuple) -> None:
    (exact, rounded, (scale, offset)), (scores, rows) = table, hits
    for at in range(len(blocks)):
        block, upcoming = np.uint64(at), np.uint64(min(at + _BLOCKS_AHEAD, len(blocks) - 1))
        codes, lengths = blocks[block, _CODES], blocks[block, _LENGTHS]
        slope = scores[0] * scale * LENGTH_UNIT
        lanes = promising_rows(
            codes, lengths, blocks[upcoming, _CODES], blocks[upcoming, _LENGTHS], rounded, slope, offset
        )
        while lanes:
            lane, total = np.int64(lowest_set_bit(lanes)), np.float32(0)
            lanes &= lanes - np.uint64(1)
            if lane >= blocks[block, _COUNT]:
                break
            for stage in range(len(exact) // WORDS):
                byte = byte_at(codes + (stage >> 1) * BLOCK + lane)
                word = byte & 15 if stage & 1 else byte >> 4
                total += exact[np.uint64(stage * WORDS + word)]
            score = np.float32(total / (two_bytes_at(lengths + 2 * lane) * LENGTH_UNIT))
            row = blocks[block, _FIRST_ROW] + lane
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
