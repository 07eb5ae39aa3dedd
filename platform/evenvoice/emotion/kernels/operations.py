"""Differentiable operations on float32 frames, as models × rows × units with the clips end to end.

Unless `exact`, a GPU multiplies in bf16.
"""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

WIDTH = 16
HEADS = 2
BLOCK_ROWS = 128
"""Rows whose part in a weight's gradient is summed together. Summing in parts is accurate and parallel."""


def _run(name: str, *tensors: Tensor, **cuda_options: bool) -> None:
    """Each device has a kernel of this name, which writes to its last arguments."""
    # Imported on first use: Triton is absent without CUDA, and Numba is not needed with it.
    module, _, function = name.partition(".")
    kernel = getattr(import_module(f"{__package__}.{tensors[0].device.type}.{module}"), function)
    if tensors[0].is_cuda:
        kernel(*tensors, **cuda_options)
    else:
        kernel(*(tensor.detach().numpy() for tensor in tensors))


def _frames_like(frames: Tensor, units: int, rows: int | None = None) -> Tensor:
    """Kernels skip filler rows, which only GPU batches have. Zeros there keep the gradients right."""
    allocate = frames.new_zeros if frames.is_cuda else frames.new_empty
    return allocate(len(frames), rows or frames.shape[1], units)


def _by_block(frames: Tensor, *shape: int) -> Tensor:
    return frames.new_empty(len(frames), -(-frames.shape[1] // BLOCK_ROWS), *shape)


def _total(parts: Tensor) -> Tensor:
    """The sum over blocks or clips, as a product: with so few results, a GPU's reduction is slow."""
    ones = parts.new_ones(len(parts), 1, parts.shape[1])
    return (ones @ parts.flatten(2)).view_as(parts[:, 0])


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, frames: Tensor, weight: Tensor, bias: Tensor, exact: bool) -> Tensor:
        outputs = frames.new_empty(*frames.shape[:2], bias.shape[1])
        _run("frames.linear", frames, weight.mT.contiguous(), bias, outputs, exact=exact)
        context.exact = exact
        context.save_for_backward(frames, weight)
        return outputs

    @staticmethod
    def backward(context: Any, d_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        frames, weight = context.saved_tensors
        d_frames = torch.empty_like(frames)
        d_weight, d_bias = _by_block(frames, *weight.shape[1:]), _by_block(frames, weight.shape[1])
        _run(
            "frames.linear_backward",
            frames,
            weight,
            d_outputs.contiguous(),
            d_frames,
            d_weight,
            d_bias,
            exact=context.exact,
        )
        return d_frames, _total(d_weight), _total(d_bias), None


class _Gru(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor) -> Tensor:
        states = _frames_like(inputs, WIDTH)
        _run("recurrence.gru", inputs, weight, bias, offsets, states)
        context.save_for_backward(inputs, weight, bias, offsets, states)
        return states

    @staticmethod
    def backward(context: Any, d_states: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        inputs, _, _, offsets, _ = context.saved_tensors
        d_inputs = _frames_like(inputs, 3 * WIDTH)
        d_weight = inputs.new_zeros(len(inputs), len(offsets) - 1, WIDTH, 3 * WIDTH)
        d_bias = inputs.new_zeros(len(inputs), len(offsets) - 1, 3 * WIDTH)
        _run(
            "recurrence.gru_backward",
            *context.saved_tensors,
            d_states.contiguous(),
            d_inputs,
            d_weight,
            d_bias,
        )
        return d_inputs, _total(d_weight), _total(d_bias), None


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, qkv: Tensor, offsets: Tensor, exact: bool) -> Tensor:
        mixed, log_totals = _frames_like(qkv, WIDTH), _frames_like(qkv, HEADS)
        _run("attention.attention", qkv, offsets, mixed, log_totals, exact=exact)
        context.exact = exact
        context.save_for_backward(qkv, offsets, log_totals, mixed)
        return mixed

    @staticmethod
    def backward(context: Any, d_mixed: Tensor) -> tuple[Tensor, None, None]:
        qkv, _, log_totals, _ = context.saved_tensors
        shifts, d_qkv = torch.empty_like(log_totals), _frames_like(qkv, 3 * WIDTH)
        _run(
            "attention.attention_backward",
            *context.saved_tensors,
            d_mixed.contiguous(),
            shifts,
            d_qkv,
            exact=context.exact,
        )
        return d_qkv, None, None


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, frames: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        normed = torch.empty_like(frames)
        _run("frames.layer_norm", frames, gain, bias, normed)
        context.save_for_backward(frames, gain)
        return normed

    @staticmethod
    def backward(context: Any, d_normed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        frames, gain = context.saved_tensors
        d_frames = torch.empty_like(frames)
        d_gain, d_bias = _by_block(frames, WIDTH), _by_block(frames, WIDTH)
        _run("frames.layer_norm_backward", frames, gain, d_normed.contiguous(), d_frames, d_gain, d_bias)
        return d_frames, _total(d_gain), _total(d_bias)


class _ClipMeans(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, frames: Tensor, offsets: Tensor) -> Tensor:
        means = frames.new_empty(len(frames), len(offsets) - 1, WIDTH)
        _run("frames.clip_means", frames, offsets, means)
        context.save_for_backward(offsets)
        context.rows = frames.shape[1]
        return means

    @staticmethod
    def backward(context: Any, d_means: Tensor) -> tuple[Tensor, None]:
        d_frames = _frames_like(d_means, WIDTH, context.rows)
        _run("frames.clip_means_backward", d_means.contiguous(), *context.saved_tensors, d_frames)
        return d_frames, None


def linear(frames: Tensor, weight: Tensor, bias: Tensor, exact: bool) -> Tensor:
    """`nn.Linear` from 16 units to a multiple of 16."""
    return _Linear.apply(frames.contiguous(), weight.contiguous(), bias.contiguous(), exact)


def gru(inputs: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor) -> Tensor:
    """`nn.GRU`'s states in each clip, from the inputs' part in its three gates and its `_hh` weights."""
    return _Gru.apply(inputs.contiguous(), weight.mT.contiguous(), bias.contiguous(), offsets)


def attention(qkv: Tensor, offsets: Tensor, exact: bool) -> Tensor:
    """Two heads of self-attention within each clip."""
    return _Attention.apply(qkv.contiguous(), offsets, exact)


def layer_norm(frames: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return _LayerNorm.apply(frames.contiguous(), gain.contiguous(), bias.contiguous())


def clip_means(frames: Tensor, offsets: Tensor) -> Tensor:
    return _ClipMeans.apply(frames.contiguous(), offsets)
