"""The probe: a search that reads only the likeliest blocks, and of most of those only the first planes.

Codes are sorted, so a block's entries begin alike. A block's signpost is the beginning of three of its codes.
A query scores all the signposts, which ranks each block on one of 256 levels. It then reads the blocks in
rounds, from the highest level down. A query gets the same hits alone as among others.
"""

import numpy as np

from evenvoice.codes import lanes
from evenvoice.codes.lanes import WORDS
from evenvoice.codes.nested import NestedCode
from evenvoice.index import kernels, simd
from evenvoice.index.kernels import BLOCKS_AHEAD, CODES, PLANE_TABLE, Array, compiled, inlined
from evenvoice.index.simd import BLOCK

_SIGNPOST_ROWS = [10, 32, 53]
_SAMPLES = len(_SIGNPOST_ROWS)
_LENGTH_PENALTY = 0.3
"""A long prefix scores high with many queries, so this share of its squared length counts against it."""
_LEVELS = 256
_COUNTED_BLOCKS = 1024
"""So many blocks stand for all, when the levels of a round are chosen."""
_FIRST_SHARE, _SECOND_SHARE = 1 / 256, 1 / 32
_STRETCH = 4 * BLOCK
"""All the queries read their blocks among this many, while these are in the cache."""
_QUEUED = 4096
_CHECKED_SHARES = 0.72, 0.81, 0.89, 0.95
"""A block may be given up at the planes where its scores have these shares of their variance."""
_CHECKS = len(_CHECKED_SHARES)


def signposts_of(blocks: Array, prefix: NestedCode) -> Array:
    """A row for each of a shard's blocks: three prefixes, and then their mean squared length in a byte."""
    codes = blocks[:, : -(-prefix.bits // 8), _SIGNPOST_ROWS].transpose(0, 2, 1).reshape(len(blocks), -1)
    decoded = prefix.decode(codes.reshape(len(blocks) * _SAMPLES, -1)).reshape(len(blocks), -1)
    squares = np.einsum("ij,ij->i", decoded, decoded) / _SAMPLES
    return np.column_stack([codes, np.rint(255 * squares.clip(0, 1)).astype(np.uint8)])


def in_blocks(signposts: Array) -> Array:
    """In the layout of codes, so that 64 are scored at once."""
    padded = np.pad(signposts, ((0, -len(signposts) % BLOCK), (0, 0)))
    return padded.reshape(-1, BLOCK, signposts.shape[1]).transpose(0, 2, 1).copy()


@compiled
def probe(
    blocks: Array,
    signposts: Array,
    prefix_stages: int,
    tables: Array,
    effort: float,
    margin: float,
    bar: float,
    wanted: int,
    rows: Array,
    scores: Array,
) -> None:
    """As `kernels.scan`, for about the share `effort` of the blocks.

    A query ends early once `wanted` hits score above `bar`, but never short of k hits. A block is given up
    when all its rows are `margin` standard deviations behind where a new hit would be by then.
    """
    rounding = kernels.rounded_tables(tables)
    checks = _checks(tables, rounding, margin)
    # Rounding's errors add up like chance, to far less than the most that they could.
    slack = np.float32(
        min((margin + 3) * np.sqrt(tables.shape[1] / WORDS / 12), kernels.most_rounding(tables))
    )
    levels = _levels(signposts, prefix_stages, tables)
    shares = _shares_from_level(levels, len(blocks))
    # The levels that each query has read so far, and will have read after this round, from the lowest.
    read, aims = np.full(len(tables), _LEVELS), np.full(len(tables), _LEVELS)
    queue, share = np.empty((_QUEUED + _STRETCH, 2), np.int64), _next_share(0.0, effort)
    round_bar = np.inf  # The first round is read whole, to give good hits after the first.
    while read.max() > 0:
        for query in range(len(tables)):
            while aims[query] and (shares[query, aims[query] - 1] <= share or not shares[query, aims[query]]):
                aims[query] -= 1
        _read_round(
            blocks,
            levels,
            read,
            aims,
            queue,
            (tables, rounding, slack, checks),
            round_bar,
            wanted,
            rows,
            scores,
        )
        for query in range(len(tables)):
            if rows[query, 0] >= 0 and (share >= effort or kernels.count_above(scores[query], bar) >= wanted):
                aims[query] = 0
            read[query] = aims[query]
        share, round_bar = _next_share(share, effort), bar
    kernels.sort_hits(scores, rows)


@inlined
def _next_share(share: float, effort: float) -> float:
    """What has been read after the next round. Small rounds are few, since their queries share few blocks."""
    if share >= effort:
        return 2 * share
    following = max(2 * share, _SECOND_SHARE) if share else _FIRST_SHARE
    return following if 1.5 * following < effort else effort


@compiled
def _levels(signposts: Array, stages: int, tables: Array) -> Array:
    """Queries × blocks, in bytes that are higher for the likelier blocks."""
    planes = signposts.shape[1]
    terms, width = np.zeros((len(tables), planes * PLANE_TABLE), np.float32), planes // _SAMPLES * PLANE_TABLE
    for query in range(len(tables)):
        for word in range(stages * WORDS):
            for sample in range(_SAMPLES):
                terms[query, sample * width + word] = tables[query, word] / np.float32(_SAMPLES)
        for digit in range(WORDS):
            terms[query, digit - WORDS] = -_LENGTH_PENALTY * digit / 255
            terms[query, digit - PLANE_TABLE] = -_LENGTH_PENALTY * digit * WORDS / 255
    rounded = kernels.rounded_tables(terms)[0]
    levels = np.empty((len(tables), len(signposts) * BLOCK), np.uint8)
    for query in range(len(tables)):
        table, highest = rounded[query], 1
        for first in range(0, len(table), WORDS):
            highest += table[first : first + WORDS].max()
        for group in range(len(signposts)):
            sums = simd.no_sums()
            for plane in range(planes):
                address = signposts.ctypes.data + (group * planes + plane) * BLOCK
                sums = simd.add_plane(sums, address, table, plane * PLANE_TABLE)
            simd.store_levels(levels, (query * len(signposts) + group) * BLOCK, sums, 65_535 // highest)
    return levels


@compiled
def _shares_from_level(levels: Array, count: int) -> Array:
    """For each query and level: about what share of the blocks is on that level or above."""
    counted = range(0, count, max(count // _COUNTED_BLOCKS, 1) | 1)
    counts, shares = np.empty(_LEVELS, np.int32), np.zeros((len(levels), _LEVELS + 1))
    for query in range(len(levels)):
        counts[:], above = 0, 0
        for block in counted:
            counts[levels[query, np.uint64(block)]] += 1
        for level in range(_LEVELS - 1, -1, -1):
            above += counts[level]
            shares[query, level] = above / len(counted)
    return shares


@compiled
def _checks(tables: Array, rounding: tuple, margin: float) -> tuple[Array, Array]:
    """For each query and check: the planes read by then, and the slope and offset of the sum to reach.

    If the first planes hold the share f of the variance σ², a row that ends at the sum s has by then
    reached f·s, give or take σ·√(f·(1 − f)).
    """
    (_, scales, offsets), stages = rounding, tables.shape[1] // WORDS
    ends = np.full((len(tables), _CHECKS), offsets.shape[1])
    lines, variances = np.empty((len(tables), _CHECKS, 2), np.float32), np.empty(offsets.shape[1], np.float32)
    for query in range(len(tables)):
        squares = lanes.repeated(1e-30)
        for stage in range(stages):
            terms = lanes.load(tables, (query * stages + stage) * WORDS)
            squares = lanes.plus(squares, lanes.times(terms, terms))
            variances[stage // 2] = lanes.total(squares) / WORDS
        plane = 0
        for check in range(_CHECKS):
            while variances[plane] < _CHECKED_SHARES[check] * variances[-1]:
                plane += 1
            share = variances[plane] / variances[-1]
            behind = margin * np.sqrt(variances[-1] * share * (1 - share)) * scales[query] + (plane + 1) / 2
            ends[query, check] = plane + 1
            lines[query, check, 0], lines[query, check, 1] = share, offsets[query, plane] - behind
    return ends, lines


@inlined
def _read_round(
    blocks: Array,
    levels: Array,
    read: Array,
    aims: Array,
    queue: Array,
    queries: tuple,
    bar: float,
    wanted: int,
    rows: Array,
    scores: Array,
) -> None:
    """Read the levels from each query's aim up to those already read. A satisfied query has read them all."""
    tables, (rounded, scales, offsets), slack, (ends, lines) = queries
    queued, stretches = 0, -(-len(blocks) // _STRETCH)
    for stretch in range(stretches):
        for asking in range(len(tables)):
            if aims[asking] < read[asking]:
                queued = _queue(
                    levels, asking, aims[asking], read[asking] - 1, stretch, len(blocks), queue, queued
                )
            if queued < _QUEUED and (stretch < stretches - 1 or asking < len(tables) - 1):
                continue
            for at in range(np.uint64(queued)):
                query, block = np.uint64(queue[at, 0]), blocks[np.uint64(queue[at, 1])]
                if not read[query]:
                    continue
                upcoming = blocks[
                    np.uint64(queue[min(at + np.uint64(BLOCKS_AHEAD), np.uint64(queued - 1)), 1]), CODES
                ]
                table = tables[query], rounded[query], scales[query], offsets[query, -1] - slack
                hits = scores[query], rows[query]
                if (
                    _read_block(block, upcoming, table, ends[query], lines[query], *hits)
                    and rows[query, 0] >= 0
                    and kernels.count_above(scores[query], bar) >= wanted
                ):
                    read[query] = 0
            queued = 0


@inlined
def _queue(
    levels: Array, query: int, lowest: int, highest: int, stretch: int, count: int, queue: Array, queued: int
) -> int:
    """Queue the stretch's blocks that are on these levels. Returns the queue's new length."""
    for first in range(stretch * _STRETCH, min((stretch + 1) * _STRETCH, count), BLOCK):
        found = simd.levels_between(levels, query * levels.shape[1] + first, lowest, highest)
        while found:
            block = first + np.int64(simd.lowest_set_bit(found))
            found &= found - np.uint64(1)
            queue[np.uint64(queued), 0], queue[np.uint64(queued), 1] = query, block
            queued += int(block < count)
    return queued


@inlined
def _read_block(
    block: Array, upcoming: int, table: tuple, ends: Array, lines: Array, scores: Array, rows: Array
) -> bool:
    """Returns whether the hits have changed."""
    rounded, codes, sums = table[1], block[CODES], simd.no_sums()
    needed, planes = kernels.sum_to_beat(block, scores[0], table[2]), len(rounded) // PLANE_TABLE
    for plane in range(ends[0]):
        simd.prefetch(upcoming + plane * BLOCK)
        sums = simd.add_plane(sums, codes + plane * BLOCK, rounded, plane * PLANE_TABLE)
    for check in range(_CHECKS):
        bar = lines[check, 0] * needed + lines[check, 1]
        if needed > 0 and bar > 0 and not simd.any_reaches(sums, min(bar, np.float32(65_535))):
            return False
        for plane in range(ends[check], ends[check + 1] if check + 1 < _CHECKS else planes):
            sums = simd.add_plane(sums, codes + plane * BLOCK, rounded, plane * PLANE_TABLE)
    return kernels.take_hits(block, sums, table, scores, rows)
