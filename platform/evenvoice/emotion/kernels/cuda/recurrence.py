"""The GRU's steps through each clip."""

import triton
import triton.language as tl
from torch import Tensor

from evenvoice.emotion.kernels.cuda.programs import launch_by_clip, this_clip

_STAGES = tl.constexpr(4)


@triton.jit
def _load_triple(at: tl.tensor, mask: tl.tensor = None) -> tl.tuple:
    return tl.load(at, mask), tl.load(at + 16, mask), tl.load(at + 32, mask)


@triton.jit
def _store_triple(at: tl.tensor, first: tl.tensor, second: tl.tensor, third: tl.tensor) -> None:
    tl.store(at, first)
    tl.store(at + 16, second)
    tl.store(at + 32, third)


@triton.jit
def _gru_weights(weight: tl.tensor, bias: tl.tensor) -> tl.tuple:
    model, units = tl.program_id(1), tl.arange(0, 16)
    matrices = _load_triple(weight + (model * 16 + units[:, None]) * 48 + units[None, :])
    return matrices, _load_triple(bias + model * 48 + units)


@triton.jit
def _gates(given: tl.tuple, matrices: tl.tuple, biases: tl.tuple, state: tl.tensor) -> tl.tuple:
    reset = tl.sigmoid(given[0] + biases[0] + tl.sum(state[:, None] * matrices[0], 0))
    update = tl.sigmoid(given[1] + biases[1] + tl.sum(state[:, None] * matrices[1], 0))
    part = biases[2] + tl.sum(state[:, None] * matrices[2], 0)
    return reset, update, 2 * tl.sigmoid(2 * (given[2] + reset * part)) - 1, part


@triton.jit(do_not_specialize=["rows"])
def _gru(
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    offsets: tl.tensor,
    states: tl.tensor,
    rows: tl.tensor,
) -> None:
    first, end, _ = this_clip(offsets, rows)
    units = tl.arange(0, 16)
    matrices, biases = _gru_weights(weight, bias)
    state = tl.zeros([16], tl.float32)
    # Loading some steps ahead hides the memory's latency behind the arithmetic.
    for row in tl.range(first, end, num_stages=_STAGES):
        given = _load_triple(inputs + row * 48 + units)
        _reset, update, new, _part = _gates(given, matrices, biases, state)
        state = new + update * (state - new)
        tl.store(states + row * 16 + units, state)


@triton.jit(do_not_specialize=["rows"])
def _gru_backward(
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    offsets: tl.tensor,
    states: tl.tensor,
    d_states: tl.tensor,
    d_inputs: tl.tensor,
    d_weight: tl.tensor,
    d_bias: tl.tensor,
    rows: tl.tensor,
) -> None:
    first, end, place = this_clip(offsets, rows)
    units = tl.arange(0, 16)
    matrices, biases = _gru_weights(weight, bias)
    d_state, zeros = tl.zeros([16], tl.float32), tl.zeros([16, 16], tl.float32)
    d_matrices, d_biases = (zeros, zeros, zeros), (d_state, d_state, d_state)
    for back in tl.range(end - first, num_stages=_STAGES):
        row = end - 1 - back
        given = _load_triple(inputs + row * 48 + units)
        before = tl.load(states + (row - 1) * 16 + units, row > first, 0.0)
        d_state += tl.load(d_states + row * 16 + units)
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


def gru(*tensors: Tensor) -> None:
    launch_by_clip(_gru, tensors[0], tensors[3], *tensors, num_warps=1)


def gru_backward(*tensors: Tensor) -> None:
    launch_by_clip(_gru_backward, tensors[0], tensors[3], *tensors, num_warps=1)
