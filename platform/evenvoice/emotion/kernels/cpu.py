"""CPU kernels. Frames are models × rows × 16 or 48, so a frame's hidden units are one set of lanes."""

import math

import numpy as np
from numpy import ndarray

from evenvoice.emotion.kernels.lanes import (
    LANES,
    LOG2_E,
    Lanes,
    add_to,
    at_least,
    exp2,
    inlined,
    kernel,
    lane,
    load,
    mean,
    scalar,
    sigmoid,
    spread,
    store,
    tanh,
    with_lane,
)
from evenvoice.emotion.kernels.operations import BLOCK_ROWS

TRIPLE = 3 * LANES
HEAD = 8
SCALE = HEAD**-0.5


@inlined
def _block_rows(model: int, block: int, rows: int) -> range:
    return range(model * rows + block * BLOCK_ROWS, model * rows + min((block + 1) * BLOCK_ROWS, rows))


@inlined
def _times(frames: ndarray, at: int, matrix: ndarray, corner: int, stride: int, total: Lanes) -> Lanes:
    """Add the product of 16 values and a 16 × 16 block of a matrix."""
    for unit in range(LANES):
        total += load(matrix, corner + unit * stride) * scalar(frames, at + unit)
    return total


@kernel
def linear(frames: ndarray, weight: ndarray, bias: ndarray, outputs: ndarray) -> None:
    models, rows, width = outputs.shape
    for model in range(models):
        for row in range(model * rows, (model + 1) * rows):
            for unit in range(0, width, LANES):
                start = load(bias, model * width + unit)
                total = _times(frames, row * LANES, weight, model * LANES * width + unit, width, start)
                store(outputs, row * width + unit, total)


@kernel
def linear_backward(
    frames: ndarray,
    weight: ndarray,
    d_outputs: ndarray,
    d_frames: ndarray,
    d_weight: ndarray,
    d_bias: ndarray,
) -> None:
    models, rows, width = d_outputs.shape
    blocks = d_bias.shape[1]
    for model, block in np.ndindex(models, blocks):
        for row in _block_rows(model, block, rows):
            total = spread(0.0)
            for unit in range(0, width, LANES):
                total = _times(
                    d_outputs, row * width + unit, weight, (model * width + unit) * LANES, LANES, total
                )
            store(d_frames, row * LANES, total)
        for unit in range(0, width, LANES):
            low, high, total = _zero_tile(), _zero_tile(), spread(0.0)
            for row in _block_rows(model, block, rows):
                frame, at = load(frames, row * LANES), row * width + unit
                low, high = (
                    _accumulate(low, frame, d_outputs, at),
                    _accumulate(high, frame, d_outputs, at + HEAD),
                )
                total += load(d_outputs, at)
            place = (model * blocks + block) * width + unit
            store(d_bias, place, total)
            for output, d_row in enumerate(low + high):
                store(d_weight, (place + output) * LANES, d_row)


@inlined
def _gates(inputs: ndarray, row: int, weight: ndarray, bias: ndarray, model: int, state: Lanes) -> tuple:
    """The reset, update and new gates, and the state's part in the new gate."""
    at = model * TRIPLE
    reset, update, part = load(bias, at), load(bias, at + LANES), load(bias, at + 2 * LANES)
    for unit in range(LANES):
        at, value = (model * LANES + unit) * TRIPLE, lane(state, unit)
        reset += load(weight, at) * value
        update += load(weight, at + LANES) * value
        part += load(weight, at + 2 * LANES) * value
    at = row * TRIPLE
    reset, update = sigmoid(load(inputs, at) + reset), sigmoid(load(inputs, at + LANES) + update)
    return reset, update, tanh(load(inputs, at + 2 * LANES) + reset * part), part


@kernel
def gru(inputs: ndarray, weight: ndarray, bias: ndarray, offsets: ndarray, states: ndarray) -> None:
    models, rows, _ = inputs.shape
    for model in range(models):
        for clip in range(len(offsets) - 1):
            state = spread(0.0)
            for row in range(model * rows + offsets[clip], model * rows + offsets[clip + 1]):
                _, update, new, _ = _gates(inputs, row, weight, bias, model, state)
                state = new + update * (state - new)
                store(states, row * LANES, state)


@kernel
def gru_backward(
    inputs: ndarray,
    weight: ndarray,
    bias: ndarray,
    offsets: ndarray,
    states: ndarray,
    d_states: ndarray,
    d_inputs: ndarray,
    d_weight: ndarray,
    d_bias: ndarray,
) -> None:
    models, rows, _ = inputs.shape
    clips = len(offsets) - 1
    for model in range(models):
        transposed = np.ascontiguousarray(weight[model].T)
        for clip in range(clips):
            first, d_state = model * rows + offsets[clip], spread(0.0)
            for row in range(model * rows + offsets[clip + 1] - 1, first - 1, -1):
                before = load(states, (row - 1) * LANES) if row > first else spread(0.0)
                reset, update, new, part = _gates(inputs, row, weight, bias, model, before)
                d_state += load(d_states, row * LANES)
                d_new = d_state * (1.0 - update) * (1.0 - new * new)
                d_reset = d_new * part * reset * (1.0 - reset)
                d_update = d_state * (before - new) * update * (1.0 - update)
                d_state = d_state * update
                for gate, d_gate in enumerate((d_reset, d_update, d_new)):
                    store(d_inputs, row * TRIPLE + gate * LANES, d_gate)
                    d_part, d_before = d_gate * reset if gate == 2 else d_gate, spread(0.0)
                    add_to(d_bias, (model * clips + clip) * TRIPLE + gate * LANES, d_part)
                    for unit in range(LANES):
                        at = ((model * clips + clip) * LANES + unit) * TRIPLE + gate * LANES
                        add_to(d_weight, at, d_part * lane(before, unit))
                        d_before += load(transposed, (gate * LANES + unit) * LANES) * lane(d_part, unit)
                    d_state += d_before


# In attention the lanes are 16 frames, and a tile is a tuple of one head's 8 units for those frames.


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
def _zero_tile() -> tuple:
    zero = spread(0.0)
    return zero, zero, zero, zero, zero, zero, zero, zero


@inlined
def _dot(tile: tuple, array: ndarray, at: int, total: Lanes) -> Lanes:
    for unit in range(HEAD):
        total += tile[unit] * scalar(array, at + unit)
    return total


@inlined
def _accumulate(tile: tuple, weight: Lanes, array: ndarray, at: int) -> tuple:
    return (
        tile[0] + weight * scalar(array, at), tile[1] + weight * scalar(array, at + 1),
        tile[2] + weight * scalar(array, at + 2), tile[3] + weight * scalar(array, at + 3),
        tile[4] + weight * scalar(array, at + 4), tile[5] + weight * scalar(array, at + 5),
        tile[6] + weight * scalar(array, at + 6), tile[7] + weight * scalar(array, at + 7),
    )  # fmt: skip


@kernel
def attention(qkv: ndarray, offsets: ndarray, mixed: ndarray, log_totals: ndarray) -> None:
    models, rows, _ = qkv.shape
    flat_mixed, flat_totals = mixed.reshape(-1), log_totals.reshape(-1)
    room, scores = np.empty(HEAD * LANES, np.float32), np.empty(np.diff(offsets).max() * LANES, np.float32)
    for model, clip, head in np.ndindex(models, len(offsets) - 1, 2):
        first, end, units = model * rows + offsets[clip], model * rows + offsets[clip + 1], head * HEAD
        for row in range(first, end, LANES):
            queries = _tile(qkv, row * TRIPLE + units, TRIPLE, end - row, SCALE * LOG2_E, room)
            top, total, values = spread(-math.inf), spread(0.0), _zero_tile()
            for key in range(first, end):
                score = _dot(queries, qkv, key * TRIPLE + LANES + units, spread(0.0))
                store(scores, (key - first) * LANES, score)
                top = at_least(score, top)
            for key in range(first, end):
                weight = exp2(load(scores, (key - first) * LANES) - top)
                total += weight
                values = _accumulate(values, weight, qkv, key * TRIPLE + 2 * LANES + units)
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
            d_queries = _zero_tile()
            for key in range(first * TRIPLE + LANES + units, end * TRIPLE, TRIPLE):
                d_score = exp2(_dot(queries, qkv, key, log_total)) * _dot(d_outputs, qkv, key + LANES, shift)
                d_queries = _accumulate(d_queries, d_score, qkv, key)
            _write_tile(flat, at, TRIPLE, frames, d_queries, spread(SCALE))

            keys = _tile(qkv, at + LANES, TRIPLE, frames, SCALE * LOG2_E, room)
            values = _tile(qkv, at + 2 * LANES, TRIPLE, frames, 1.0, room)
            d_keys, d_values = _zero_tile(), _zero_tile()
            for other in range(first, end):
                query, output = other * TRIPLE + units, other * LANES + units
                weight = exp2(_dot(keys, qkv, query, spread(-scalar(log_totals, other * 2 + head))))
                d_score = weight * _dot(values, d_mixed, output, spread(-scalar(shifts, other * 2 + head)))
                d_keys = _accumulate(d_keys, d_score, qkv, query)
                d_values = _accumulate(d_values, weight, d_mixed, output)
            _write_tile(flat, at + LANES, TRIPLE, frames, d_keys, spread(SCALE))
            _write_tile(flat, at + 2 * LANES, TRIPLE, frames, d_values, spread(1.0))


@inlined
def _standardise(frame: Lanes) -> tuple:
    centred = frame - mean(frame)
    scale = np.float32(1) / np.sqrt(lane(mean(centred * centred), 0) + np.float32(1e-5))
    return centred * scale, scale


@kernel
def layer_norm(frames: ndarray, gain: ndarray, bias: ndarray, normed: ndarray) -> None:
    models, rows, _ = frames.shape
    for model in range(models):
        for at in range(model * rows * LANES, (model + 1) * rows * LANES, LANES):
            standard, _ = _standardise(load(frames, at))
            store(normed, at, standard * load(gain, model * LANES) + load(bias, model * LANES))


@kernel
def layer_norm_backward(
    frames: ndarray, gain: ndarray, d_normed: ndarray, d_frames: ndarray, d_gain: ndarray, d_bias: ndarray
) -> None:
    models, rows, _ = frames.shape
    blocks = d_gain.shape[1]
    for model, block in np.ndindex(models, blocks):
        gain_total, bias_total = spread(0.0), spread(0.0)
        for row in _block_rows(model, block, rows):
            standard, scale = _standardise(load(frames, row * LANES))
            d_output = load(d_normed, row * LANES)
            d_standard = d_output * load(gain, model * LANES)
            d_frame = d_standard - mean(d_standard) - standard * mean(d_standard * standard)
            store(d_frames, row * LANES, d_frame * scale)
            gain_total += d_output * standard
            bias_total += d_output
        store(d_gain, (model * blocks + block) * LANES, gain_total)
        store(d_bias, (model * blocks + block) * LANES, bias_total)


@kernel
def clip_means(frames: ndarray, offsets: ndarray, means: ndarray) -> None:
    models, rows, _ = frames.shape
    for model, clip in np.ndindex(models, len(offsets) - 1):
        total = spread(0.0)
        for row in range(model * rows + offsets[clip], model * rows + offsets[clip + 1]):
            total += load(frames, row * LANES)
        at = (model * (len(offsets) - 1) + clip) * LANES
        store(means, at, total / float(offsets[clip + 1] - offsets[clip]))


@kernel
def clip_means_backward(d_means: ndarray, offsets: ndarray, d_frames: ndarray) -> None:
    models, rows, _ = d_frames.shape
    for model, clip in np.ndindex(models, len(offsets) - 1):
        at = (model * (len(offsets) - 1) + clip) * LANES
        share = load(d_means, at) / float(offsets[clip + 1] - offsets[clip])
        for row in range(model * rows + offsets[clip], model * rows + offsets[clip + 1]):
            store(d_frames, row * LANES, share)
