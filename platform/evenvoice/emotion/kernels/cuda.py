"""Triton kernels, with the names and arguments of those in `cpu`. A program takes a clip or a block."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from evenvoice.emotion.kernels.operations import BLOCK_ROWS

_SCALE = tl.constexpr(8**-0.5)
_LOG2_E = tl.constexpr(math.log2(math.e))
_OUTER, _INNER, _WARPS = tl.constexpr(128), tl.constexpr(32), 4
_BLOCK = tl.constexpr(BLOCK_ROWS)


@triton.jit
def _clip(offsets, rows):
    """This program's first row and end, and its place among all models' clips."""
    clip, model = tl.program_id(0), tl.program_id(1).to(tl.int64)
    first, end = tl.load(offsets + clip), tl.load(offsets + clip + 1)
    return model * rows + first, model * rows + end, model * tl.num_programs(0) + clip


@triton.jit
def _load_triple(at, mask=None):
    return tl.load(at, mask), tl.load(at + 16, mask), tl.load(at + 32, mask)


@triton.jit
def _store_triple(at, first, second, third):
    tl.store(at, first)
    tl.store(at + 16, second)
    tl.store(at + 32, third)


@triton.jit
def _gru_weights(weight, bias):
    model, units = tl.program_id(1), tl.arange(0, 16)
    matrices = _load_triple(weight + (model * 16 + units[:, None]) * 48 + units[None, :])
    return matrices, _load_triple(bias + model * 48 + units)


@triton.jit
def _gates(given, matrices, biases, state):
    reset = tl.sigmoid(given[0] + biases[0] + tl.sum(state[:, None] * matrices[0], 0))
    update = tl.sigmoid(given[1] + biases[1] + tl.sum(state[:, None] * matrices[1], 0))
    part = biases[2] + tl.sum(state[:, None] * matrices[2], 0)
    return reset, update, 2 * tl.sigmoid(2 * (given[2] + reset * part)) - 1, part


@triton.jit(do_not_specialize=["rows"])
def _gru(inputs, weight, bias, offsets, states, rows):
    first, end, _ = _clip(offsets, rows)
    units = tl.arange(0, 16)
    matrices, biases = _gru_weights(weight, bias)
    state, given = tl.zeros([16], tl.float32), _load_triple(inputs + first * 48 + units)
    for row in range(first, end):
        # Loading a step ahead hides the memory's latency behind this step's arithmetic.
        ahead = _load_triple(inputs + tl.minimum(row + 1, end - 1) * 48 + units)
        _reset, update, new, _part = _gates(given, matrices, biases, state)
        state, given = new + update * (state - new), ahead
        tl.store(states + row * 16 + units, state)


@triton.jit
def _gru_row(inputs, states, d_states, row, first):
    units = tl.arange(0, 16)
    before = tl.load(states + (row - 1) * 16 + units, row > first, 0.0)
    return _load_triple(inputs + row * 48 + units), before, tl.load(d_states + row * 16 + units)


@triton.jit(do_not_specialize=["rows"])
def _gru_backward(inputs, weight, bias, offsets, states, d_states, d_inputs, d_weight, d_bias, rows):
    first, end, place = _clip(offsets, rows)
    units = tl.arange(0, 16)
    matrices, biases = _gru_weights(weight, bias)
    d_state, zeros = tl.zeros([16], tl.float32), tl.zeros([16, 16], tl.float32)
    d_matrices, d_biases = (zeros, zeros, zeros), (d_state, d_state, d_state)
    ahead = _gru_row(inputs, states, d_states, end - 1, first)
    for back in range(end - first):
        row = end - 1 - back
        given, before, d_output = ahead
        ahead = _gru_row(inputs, states, d_states, tl.maximum(row - 1, first), first)
        d_state += d_output
        reset, update, new, part = _gates(given, matrices, biases, before)
        d_new = d_state * (1 - update) * (1 - new * new)
        d_reset = d_new * part * reset * (1 - reset)
        d_update = d_state * (before - new) * update * (1 - update)
        d_part = d_new * reset
        _store_triple(d_inputs + row * 48 + units, d_reset, d_update, d_new)
        d_biases = d_biases[0] + d_reset, d_biases[1] + d_update, d_biases[2] + d_part
        d_matrices = (
            d_matrices[0] + before[:, None] * d_reset[None, :],
            d_matrices[1] + before[:, None] * d_update[None, :],
            d_matrices[2] + before[:, None] * d_part[None, :],
        )
        through = (
            matrices[0] * d_reset[None, :] + matrices[1] * d_update[None, :] + matrices[2] * d_part[None, :]
        )
        d_state = d_state * update + tl.sum(through, 1)
    at = d_weight + (place * 16 + units[:, None]) * 48 + units[None, :]
    _store_triple(at, d_matrices[0], d_matrices[1], d_matrices[2])
    _store_triple(d_bias + place * 48 + units, d_biases[0], d_biases[1], d_biases[2])


@triton.jit
def _head_tile(array, frames, end, stride):
    """Addresses and mask of this program's head. A product needs 16 units, so the other head's read as 0."""
    units = tl.arange(0, 16)[None, :]
    return array + frames[:, None] * stride + units, (frames[:, None] < end) & (
        units // 8 == tl.program_id(2)
    )


@triton.jit
def _load_head(array, frames, end, stride):
    at, mask = _head_tile(array, frames, end, stride)
    return tl.load(at, mask, 0.0)


@triton.jit
def _store_head(array, frames, end, stride, tile):
    at, mask = _head_tile(array, frames, end, stride)
    tl.store(at, tile, mask)


@triton.jit
def _product(left, right, exact: tl.constexpr):
    if exact:
        # Three passes on the tensor cores give float32's accuracy.
        return tl.dot(left, right, input_precision="tf32x3")
    else:
        return tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16))


@triton.jit(do_not_specialize=["rows"])
def _attention(qkv, offsets, mixed, log_totals, rows, exact: tl.constexpr):
    first, end, _ = _clip(offsets, rows)
    for row in range(first, end, _OUTER):
        frames = row + tl.arange(0, _OUTER)
        queries = _load_head(qkv, frames, end, 48) * (_SCALE * _LOG2_E)
        top, total = tl.full([_OUTER], -1e30, tl.float32), tl.zeros([_OUTER], tl.float32)
        values = tl.zeros([_OUTER, 16], tl.float32)
        for other in range(first, end, _INNER):
            keys = other + tl.arange(0, _INNER)
            scores = _product(queries, tl.trans(_load_head(qkv + 16, keys, end, 48)), exact)
            scores = tl.where(keys[None, :] < end, scores, -1e30)
            new_top = tl.maximum(top, tl.max(scores, 1))
            weights, fade = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
            values = values * fade[:, None] + _product(weights, _load_head(qkv + 32, keys, end, 48), exact)
            top, total = new_top, total * fade + tl.sum(weights, 1)
        _store_head(mixed, frames, end, 16, values / total[:, None])
        tl.store(log_totals + frames * 2 + tl.program_id(2), top + tl.log2(total), frames < end)


@triton.jit(do_not_specialize=["rows"])
def _attention_backward(qkv, offsets, log_totals, mixed, d_mixed, shifts, d_qkv, rows, exact: tl.constexpr):
    first, end, _ = _clip(offsets, rows)
    # The softmax's gradient subtracts this from each of a query's scores.
    for row in range(first, end, _OUTER):
        frames = row + tl.arange(0, _OUTER)
        products = _load_head(mixed, frames, end, 16) * _load_head(d_mixed, frames, end, 16)
        tl.store(shifts + frames * 2 + tl.program_id(2), tl.sum(products, 1), frames < end)
    tl.debug_barrier()
    for row in range(first, end, _OUTER):
        frames = row + tl.arange(0, _OUTER)
        keys, values = _load_head(qkv + 16, frames, end, 48), _load_head(qkv + 32, frames, end, 48)
        d_keys, d_values = tl.zeros([_OUTER, 16], tl.float32), tl.zeros([_OUTER, 16], tl.float32)
        for other in range(first, end, _INNER):
            asking = other + tl.arange(0, _INNER)
            queries, d_outputs = _load_head(qkv, asking, end, 48), _load_head(d_mixed, asking, end, 16)
            log_total = tl.load(log_totals + asking * 2 + tl.program_id(2), asking < end, 0.0)
            shift = tl.load(shifts + asking * 2 + tl.program_id(2), asking < end, 0.0)
            weights = tl.exp2(
                _product(keys, tl.trans(queries * (_SCALE * _LOG2_E)), exact) - log_total[None, :]
            )
            weights = tl.where(frames[:, None] < end, weights, 0.0)
            d_scores = weights * (_product(values, tl.trans(d_outputs), exact) - shift[None, :]) * _SCALE
            d_keys += _product(d_scores, queries, exact)
            d_values += _product(weights, d_outputs, exact)
            # One thread alone adds to each of these, so the sum's order is fixed.
            at, mask = _head_tile(d_qkv, asking, end, 48)
            tl.atomic_add(at, _product(tl.trans(d_scores), keys, exact), mask, sem="relaxed")
        _store_head(d_qkv + 16, frames, end, 48, d_keys)
        _store_head(d_qkv + 32, frames, end, 48, d_values)


@triton.jit
def _block(rows):
    """This program's block of rows, their mask, and its place among all models' blocks."""
    block, model = tl.program_id(0) * _BLOCK + tl.arange(0, _BLOCK)[:, None], tl.program_id(1).to(tl.int64)
    return model * rows + block, block < rows, model * tl.num_programs(0) + tl.program_id(0)


@triton.jit(do_not_specialize=["rows"])
def _linear(frames, weight, bias, outputs, rows, width: tl.constexpr, exact: tl.constexpr):
    block, mask, _ = _block(rows)
    model, units = tl.program_id(1), tl.arange(0, 16)
    values = tl.load(frames + block * 16 + units[None, :], mask, 0.0)
    for first in tl.static_range(0, width, 16):
        columns = first + units[None, :]
        total = _product(values, tl.load(weight + (model * 16 + units[:, None]) * width + columns), exact)
        tl.store(outputs + block * width + columns, total + tl.load(bias + model * width + columns), mask)


@triton.jit(do_not_specialize=["rows"])
def _linear_backward(
    frames, weight, d_outputs, d_frames, d_weight, d_bias, rows, width: tl.constexpr, exact: tl.constexpr
):
    block, mask, place = _block(rows)
    model, units = tl.program_id(1), tl.arange(0, 16)
    values, total = (
        tl.load(frames + block * 16 + units[None, :], mask, 0.0),
        tl.zeros([_BLOCK, 16], tl.float32),
    )
    for first in tl.static_range(0, width, 16):
        d_output = tl.load(d_outputs + block * width + first + units[None, :], mask, 0.0)
        square = (first + units[:, None]) * 16 + units[None, :]
        total += _product(d_output, tl.load(weight + model * width * 16 + square), exact)
        tl.store(d_weight + place * width * 16 + square, _product(tl.trans(d_output), values, exact))
        tl.store(d_bias + place * width + first + units, tl.sum(d_output, 0))
    tl.store(d_frames + block * 16 + units[None, :], total, mask)


@triton.jit
def _standardise(frames, rows):
    """This program's block of rows: their places, their mask, their standard scores and scales."""
    block, mask, _ = _block(rows)
    at = block * 16 + tl.arange(0, 16)[None, :]
    values = tl.load(frames + at, mask, 0.0)
    centred = values - tl.sum(values, 1)[:, None] / 16
    scale = tl.rsqrt(tl.sum(centred * centred, 1)[:, None] / 16 + 1e-5)
    return at, mask, centred * scale, scale


@triton.jit(do_not_specialize=["rows"])
def _layer_norm(frames, gain, bias, normed, rows):
    at, mask, standard, _ = _standardise(frames, rows)
    units = tl.program_id(1) * 16 + tl.arange(0, 16)[None, :]
    tl.store(normed + at, standard * tl.load(gain + units) + tl.load(bias + units), mask)


@triton.jit(do_not_specialize=["rows"])
def _layer_norm_backward(frames, gain, d_normed, d_frames, d_gain, d_bias, rows):
    at, mask, standard, scale = _standardise(frames, rows)
    d_output = tl.load(d_normed + at, mask, 0.0)
    d_standard = d_output * tl.load(gain + tl.program_id(1) * 16 + tl.arange(0, 16)[None, :])
    common = tl.sum(d_standard, 1)[:, None] + standard * tl.sum(d_standard * standard, 1)[:, None]
    tl.store(d_frames + at, (d_standard - common / 16) * scale, mask)
    part = _block(rows)[2] * 16 + tl.arange(0, 16)
    tl.store(d_gain + part, tl.sum(d_output * standard, 0))
    tl.store(d_bias + part, tl.sum(d_output, 0))


@triton.jit(do_not_specialize=["rows"])
def _clip_means(frames, offsets, means, rows):
    first, end, place = _clip(offsets, rows)
    units, total = tl.arange(0, 16), tl.zeros([_BLOCK, 16], tl.float32)
    for row in range(first, end, _BLOCK):
        block = row + tl.arange(0, _BLOCK)[:, None]
        total += tl.load(frames + block * 16 + units[None, :], block < end, 0.0)
    tl.store(means + place * 16 + units, tl.sum(total, 0) / (end - first))


@triton.jit(do_not_specialize=["rows"])
def _clip_means_backward(d_means, offsets, d_frames, rows):
    first, end, place = _clip(offsets, rows)
    units = tl.arange(0, 16)[None, :]
    share = tl.load(d_means + place * 16 + units) / (end - first)
    for row in range(first, end, _BLOCK):
        block = row + tl.arange(0, _BLOCK)[:, None]
        tl.store(d_frames + block * 16 + units, share, block < end)


def _by_clip(
    kernel: Any, frames: Tensor, offsets: Tensor, *tensors: Tensor, heads: int = 1, **options: int
) -> None:
    kernel[len(offsets) - 1, len(frames), heads](*tensors, frames.shape[1], **options)


def _by_block(kernel: Any, frames: Tensor, *tensors: Tensor, **options: int) -> None:
    kernel[triton.cdiv(frames.shape[1], BLOCK_ROWS), len(frames)](
        frames, *tensors, frames.shape[1], **options
    )


def linear(*tensors: Tensor, exact: bool) -> None:
    _by_block(_linear, *tensors, width=tensors[-1].shape[2], exact=exact)


def linear_backward(*tensors: Tensor, exact: bool) -> None:
    _by_block(_linear_backward, *tensors, width=tensors[-1].shape[2], exact=exact)


def gru(*tensors: Tensor) -> None:
    _by_clip(_gru, tensors[0], tensors[3], *tensors, num_warps=1)


def gru_backward(*tensors: Tensor) -> None:
    _by_clip(_gru_backward, tensors[0], tensors[3], *tensors, num_warps=1)


def attention(*tensors: Tensor, exact: bool) -> None:
    _by_clip(_attention, tensors[0], tensors[1], *tensors, heads=2, exact=exact, num_warps=_WARPS)


def attention_backward(*tensors: Tensor, exact: bool) -> None:
    _by_clip(_attention_backward, tensors[0], tensors[1], *tensors, heads=2, exact=exact, num_warps=_WARPS)


def layer_norm(*tensors: Tensor) -> None:
    _by_block(_layer_norm, *tensors)


def layer_norm_backward(*tensors: Tensor) -> None:
    _by_block(_layer_norm_backward, *tensors)


def clip_means(*tensors: Tensor) -> None:
    _by_clip(_clip_means, tensors[0], tensors[1], *tensors)


def clip_means_backward(*tensors: Tensor) -> None:
    _by_clip(_clip_means_backward, tensors[2], tensors[1], *tensors)
