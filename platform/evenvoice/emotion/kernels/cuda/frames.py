"""Linear layers, layer norms and means over frames."""

import triton
import triton.language as tl
from torch import Tensor

from evenvoice.emotion.kernels.cuda.programs import launch_by_block, launch_by_clip, product, this_clip
from evenvoice.emotion.kernels.operations import BLOCK_ROWS

_BLOCK = tl.constexpr(BLOCK_ROWS)


@triton.jit
def _block(rows: tl.tensor) -> tl.tuple:
    """This program's block of rows, their mask, and its place among all models' blocks."""
    block, model = tl.program_id(0) * _BLOCK + tl.arange(0, _BLOCK)[:, None], tl.program_id(1).to(tl.int64)
    return model * rows + block, block < rows, model * tl.num_programs(0) + tl.program_id(0)


@triton.jit(do_not_specialize=["rows"])
def _linear(
    frames: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    outputs: tl.tensor,
    rows: tl.tensor,
    width: tl.constexpr,
    exact: tl.constexpr,
) -> None:
    block, mask, _ = _block(rows)
    model, units = tl.program_id(1), tl.arange(0, 16)
    values = tl.load(frames + block * 16 + units[None, :], mask, 0.0)
    for first in tl.static_range(0, width, 16):
        columns = first + units[None, :]
        total = product(values, tl.load(weight + (model * 16 + units[:, None]) * width + columns), exact)
        tl.store(outputs + block * width + columns, total + tl.load(bias + model * width + columns), mask)


@triton.jit(do_not_specialize=["rows"])
def _linear_backward(
    frames: tl.tensor,
    weight: tl.tensor,
    d_outputs: tl.tensor,
    d_frames: tl.tensor,
    d_weight: tl.tensor,
    d_bias: tl.tensor,
    rows: tl.tensor,
    width: tl.constexpr,
    exact: tl.constexpr,
) -> None:
    block, mask, place = _block(rows)
    model, units = tl.program_id(1), tl.arange(0, 16)
    values, total = (
        tl.load(frames + block * 16 + units[None, :], mask, 0.0),
        tl.zeros([_BLOCK, 16], tl.float32),
    )
    for first in tl.static_range(0, width, 16):
        d_output = tl.load(d_outputs + block * width + first + units[None, :], mask, 0.0)
        square = (first + units[:, None]) * 16 + units[None, :]
        total += product(d_output, tl.load(weight + model * width * 16 + square), exact)
        tl.store(d_weight + place * width * 16 + square, product(tl.trans(d_output), values, exact))
        tl.store(d_bias + place * width + first + units, tl.sum(d_output, 0))
    tl.store(d_frames + block * 16 + units[None, :], total, mask)


@triton.jit
def _standardise(frames: tl.tensor, rows: tl.tensor) -> tl.tuple:
    """This program's block of rows: their places, their mask, their standard scores and scales."""
    block, mask, _ = _block(rows)
    at = block * 16 + tl.arange(0, 16)[None, :]
    values = tl.load(frames + at, mask, 0.0)
    centred = values - tl.sum(values, 1)[:, None] / 16
    scale = tl.rsqrt(tl.sum(centred * centred, 1)[:, None] / 16 + 1e-5)
    return at, mask, centred * scale, scale


@triton.jit(do_not_specialize=["rows"])
def _layer_norm(
    frames: tl.tensor, gain: tl.tensor, bias: tl.tensor, normed: tl.tensor, rows: tl.tensor
) -> None:
    at, mask, standard, _ = _standardise(frames, rows)
    units = tl.program_id(1) * 16 + tl.arange(0, 16)[None, :]
    tl.store(normed + at, standard * tl.load(gain + units) + tl.load(bias + units), mask)


@triton.jit(do_not_specialize=["rows"])
def _layer_norm_backward(
    frames: tl.tensor,
    gain: tl.tensor,
    d_normed: tl.tensor,
    d_frames: tl.tensor,
    d_gain: tl.tensor,
    d_bias: tl.tensor,
    rows: tl.tensor,
) -> None:
    at, mask, standard, scale = _standardise(frames, rows)
    d_output = tl.load(d_normed + at, mask, 0.0)
    d_standard = d_output * tl.load(gain + tl.program_id(1) * 16 + tl.arange(0, 16)[None, :])
    common = tl.sum(d_standard, 1)[:, None] + standard * tl.sum(d_standard * standard, 1)[:, None]
    tl.store(d_frames + at, (d_standard - common / 16) * scale, mask)
    part = _block(rows)[2] * 16 + tl.arange(0, 16)
    tl.store(d_gain + part, tl.sum(d_output * standard, 0))
    tl.store(d_bias + part, tl.sum(d_output, 0))


@triton.jit(do_not_specialize=["rows"])
def _clip_means(frames: tl.tensor, offsets: tl.tensor, means: tl.tensor, rows: tl.tensor) -> None:
    first, end, place = this_clip(offsets, rows)
    units, total = tl.arange(0, 16), tl.zeros([_BLOCK, 16], tl.float32)
    for row in range(first, end, _BLOCK):
        block = row + tl.arange(0, _BLOCK)[:, None]
        total += tl.load(frames + block * 16 + units[None, :], block < end, 0.0)
    tl.store(means + place * 16 + units, tl.sum(total, 0) / (end - first))


@triton.jit(do_not_specialize=["rows"])
def _clip_means_backward(
    d_means: tl.tensor, offsets: tl.tensor, d_frames: tl.tensor, rows: tl.tensor
) -> None:
    first, end, place = this_clip(offsets, rows)
    units = tl.arange(0, 16)[None, :]
    share = tl.load(d_means + place * 16 + units) / (end - first)
    for row in range(first, end, _BLOCK):
        block = row + tl.arange(0, _BLOCK)[:, None]
        tl.store(d_frames + block * 16 + units, share, block < end)


def linear(*tensors: Tensor, exact: bool) -> None:
    launch_by_block(_linear, *tensors, width=tensors[-1].shape[2], exact=exact)


def linear_backward(*tensors: Tensor, exact: bool) -> None:
    launch_by_block(_linear_backward, *tensors, width=tensors[-1].shape[2], exact=exact)


def layer_norm(*tensors: Tensor) -> None:
    launch_by_block(_layer_norm, *tensors)


def layer_norm_backward(*tensors: Tensor) -> None:
    launch_by_block(_layer_norm_backward, *tensors)


def clip_means(*tensors: Tensor) -> None:
    launch_by_clip(_clip_means, tensors[0], tensors[1], *tensors)


def clip_means_backward(*tensors: Tensor) -> None:
    launch_by_clip(_clip_means_backward, tensors[2], tensors[1], *tensors)
