"""Attention within each clip. The lanes are 16 frames, and a tile is one head's units for those frames."""

import math

import numpy as np
from numpy import ndarray

from evenvoice.emotion.kernels.cpu.tiles import TILE, accumulate, zero_tile
from evenvoice.lanes import (
    LANES,
    LOG2_E,
    Lanes,
    at_least,
    exp2,
    inlined,
    kernel,
    lane,
    load,
    scalar,
    spread,
    store,
    with_lane,
)

TRIPLE = 3 * LANES
HEAD = TILE
SCALE = HEAD**-0.5


@inlined
def _column(array: ndarray, at: int, stride: int, frames: int) -> Lanes:
    """Lanes past the clip's end repeat its last frame."""
    column = spread(0.0)
    for frame in range(LANES):
        column = with_lane(column, frame, scalar(array, at + min(frame, frames - 1) * stride))
    return column


@inlined
def _tile(array: ndarray, at: int, stride: int, frames: int, factor: float, room: ndarray) -> tuple:
    for unit in range(HEAD):
        store(room, unit * LANES, _column(array, at + unit, stride, frames) * factor)
    return (
        load(room, 0), load(room, LANES), load(room, 2 * LANES), load(room, 3 * LANES),
        load(room, 4 * LANES), load(room, 5 * LANES), load(room, 6 * LANES), load(room, 7 * LANES),
    )  # fmt: skip


@inlined
def _write_tile(flat: ndarray, at: int, stride: int, frames: int, tile: tuple, factor: Lanes) -> None:
    for unit in range(HEAD):
        column = tile[unit] * factor
        for frame in range(min(frames, LANES)):
            flat[at + frame * stride + unit] = lane(column, frame)


@inlined
def _dot(tile: tuple, array: ndarray, at: int, total: Lanes) -> Lanes:
    for unit in range(HEAD):
        total += tile[unit] * scalar(array, at + unit)
    return total


@kernel
def attention(qkv: ndarray, offsets: ndarray, mixed: ndarray, log_totals: ndarray) -> None:
    models, rows, _ = qkv.shape
    flat_mixed, flat_totals = mixed.reshape(-1), log_totals.reshape(-1)
    room, scores = np.empty(HEAD * LANES, np.float32), np.empty(np.diff(offsets).max() * LANES, np.float32)
    for model, clip, head in np.ndindex(models, len(offsets) - 1, 2):
        first, end, units = model * rows + offsets[clip], model * rows + offsets[clip + 1], head * HEAD
        for row in range(first, end, LANES):
            queries = _tile(qkv, row * TRIPLE + units, TRIPLE, end - row, SCALE * LOG2_E, room)
            top, total, values = spread(-math.inf), spread(0.0), zero_tile()
            for key in range(first, end):
                score = _dot(queries, qkv, key * TRIPLE + LANES + units, spread(0.0))
                store(scores, (key - first) * LANES, score)
                top = at_least(score, top)
            for key in range(first, end):
                weight = exp2(load(scores, (key - first) * LANES) - top)
                total += weight
                values = accumulate(values, weight, qkv, key * TRIPLE + 2 * LANES + units)
            _write_tile(flat_mixed, row * LANES + units, LANES, end - row, values, 1.0 / total)
            for frame in range(min(end - row, LANES)):
                flat_totals[(row + frame) * 2 + head] = lane(top, frame) + math.log2(lane(total, frame))


@kernel
def attention_backward(
    qkv: ndarray,
    offsets: ndarray,
    log_totals: ndarray,
    mixed: ndarray,
    d_mixed: ndarray,
    shifts: ndarray,
    d_qkv: ndarray,
) -> None:
    models, rows, _ = qkv.shape
    flat, room = d_qkv.reshape(-1), np.empty(HEAD * LANES, np.float32)
    # The softmax's gradient subtracts this from each of a query's scores.
    flat_shifts = shifts.reshape(-1)
    for at in range(len(flat_shifts)):
        total = np.float32(0)
        for unit in range(at * HEAD, (at + 1) * HEAD):
            total += scalar(mixed, unit) * scalar(d_mixed, unit)
        flat_shifts[at] = total
    for model, clip, head in np.ndindex(models, len(offsets) - 1, 2):
        first, end, units = model * rows + offsets[clip], model * rows + offsets[clip + 1], head * HEAD
        for row in range(first, end, LANES):
            at, frames = row * TRIPLE + units, end - row
            queries = _tile(qkv, at, TRIPLE, frames, SCALE * LOG2_E, room)
            d_outputs = _tile(d_mixed, row * LANES + units, LANES, frames, 1.0, room)
            log_total = 0.0 - _column(log_totals, row * 2 + head, 2, frames)
            shift = 0.0 - _column(shifts, row * 2 + head, 2, frames)
            d_queries = zero_tile()
            for key in range(first * TRIPLE + LANES + units, end * TRIPLE, TRIPLE):
                d_score = exp2(_dot(queries, qkv, key, log_total)) * _dot(d_outputs, qkv, key + LANES, shift)
                d_queries = accumulate(d_queries, d_score, qkv, key)
            _write_tile(flat, at, TRIPLE, frames, d_queries, spread(SCALE))

            keys = _tile(qkv, at + LANES, TRIPLE, frames, SCALE * LOG2_E, room)
            values = _tile(qkv, at + 2 * LANES, TRIPLE, frames, 1.0, room)
            d_keys, d_values = zero_tile(), zero_tile()
            for other in range(first, end):
                query, output = other * TRIPLE + units, other * LANES + units
                weight = exp2(_dot(keys, qkv, query, spread(-scalar(log_totals, other * 2 + head))))
                d_score = weight * _dot(values, d_mixed, output, spread(-scalar(shifts, other * 2 + head)))
                d_keys = accumulate(d_keys, d_score, qkv, query)
                d_values = accumulate(d_values, weight, d_mixed, output)
            _write_tile(flat, at + LANES, TRIPLE, frames, d_keys, spread(SCALE))
            _write_tile(flat, at + 2 * LANES, TRIPLE, frames, d_values, spread(1.0))
