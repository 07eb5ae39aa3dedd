"""SpeechBrain's ECAPA and x-vector networks, on the rows of a pack.

SpeechBrain's own batches mirror and pool over their padding. Here each clip is mirrored at its own ends.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from evenvoice.encoders.fast.products import Dense, values_of
from evenvoice.encoders.packing import Lengths, Pack

Neighbours = Callable[[int, int], Tensor]
"""From a kernel's size and dilation to the rows that it reads for each row."""


def mirrored_neighbours(pack: Pack, kernel: int, dilation: int) -> Tensor:
    """[rows × kernel] row numbers."""
    device = pack.batches[0].counts.device
    offsets = (torch.arange(kernel, device=device) - kernel // 2) * dilation
    neighbours = []
    for rows, lengths in pack.split(torch.arange(sum(pack.sizes), device=device)):
        period = 2 * (lengths.counts - 1)
        steps = (torch.arange(lengths.longest, device=device)[:, None] + offsets) % period
        neighbours.append(rows[:, :1, None] + steps.minimum(period - steps))
    return pack.join(neighbours).flatten()


class TimeDelay:
    """A convolution, an activation and a batch norm. Returns fp32."""

    def __init__(self, conv: nn.Conv1d, activation: nn.Module, norm: Any, dtype: torch.dtype) -> None:
        self._kernel, self._dilation, self._dtype = conv.kernel_size[0], conv.dilation[0], values_of(dtype)
        taps = [torch.block_diag(*tap.chunk(conv.groups)) for tap in conv.weight.unbind(2)]
        self._dense = Dense(torch.cat(taps, dim=1), conv.bias, dtype, activation)
        self._scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        self._shift = norm.bias - norm.running_mean * self._scale

    @classmethod
    def from_block(cls, block: Any, dtype: torch.dtype) -> "TimeDelay":
        return cls(block.conv.conv, block.activation, block.norm.norm, dtype)

    def __call__(self, rows: Tensor, neighbours: Neighbours) -> Tensor:
        if self._kernel > 1:
            rows = (
                rows.to(self._dtype)
                .index_select(0, neighbours(self._kernel, self._dilation))
                .view(len(rows), -1)
            )
        outputs = self._dense(rows).float()
        return torch.addcmul(self._shift, outputs, self._scale, out=outputs)


class XVector:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        *blocks, pooling, self._project = model.blocks
        self._layers = [
            TimeDelay(conv.conv, activation, norm.norm, dtype)
            for conv, activation, norm in zip(blocks[::3], blocks[1::3], blocks[2::3], strict=True)
        ]
        self._floor = pooling.eps

    def __call__(self, rows: Tensor, pack: Pack, neighbours: Neighbours) -> Tensor:
        for layer in self._layers:
            rows = layer(rows, neighbours)
        # SpeechBrain adds random noise of under 1e-4 to the means. Without it, embeddings repeat exactly.
        pooled = []
        for batch, lengths in pack.split(rows):
            mean, deviation = lengths.mean_and_sample_deviation(batch)
            pooled.append(torch.cat([mean, deviation + self._floor], dim=2))
        return self._project(pack.join(pooled))


class Ecapa:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        first, *blocks = model.blocks
        self._dtype = values_of(dtype)
        self._first = TimeDelay.from_block(first, dtype)
        self._blocks = [_ResidualBlock(block, dtype) for block in blocks]
        self._aggregate = TimeDelay.from_block(model.mfa, dtype)
        self._pool = _AttentivePooling(model.asp, dtype)
        self._norm, self._project = model.asp_bn.norm, _pointwise(model.fc, torch.float32)

    def __call__(self, rows: Tensor, pack: Pack, neighbours: Neighbours) -> Tensor:
        rows = self._first(rows, neighbours)
        outputs = []
        for block in self._blocks:
            rows = block(rows, pack, neighbours)
            outputs.append(rows.to(self._dtype))
        rows = self._aggregate(torch.cat(outputs, dim=1), neighbours)
        return self._project(self._norm(self._pool(rows, pack)))


class _ResidualBlock:
    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        self._shortcut = _pointwise(block.shortcut, dtype) if block.shortcut else nn.Identity()
        self._enter, self._leave = (TimeDelay.from_block(part, dtype) for part in (block.tdnn1, block.tdnn2))
        self._scales = [TimeDelay.from_block(part, dtype) for part in block.res2net_block.blocks]
        self._squeeze = _pointwise(block.se_block.conv1, torch.float32, nn.ReLU())
        self._excite = _pointwise(block.se_block.conv2, torch.float32, nn.Sigmoid())

    def __call__(self, rows: Tensor, pack: Pack, neighbours: Neighbours) -> Tensor:
        hidden = self._enter(rows, neighbours)
        previous: Tensor | float = 0.0
        for scale, channels in zip(self._scales, hidden.chunk(len(self._scales) + 1, dim=1)[1:], strict=True):
            previous = scale(channels + previous, neighbours)
            channels.copy_(previous)
        hidden = self._leave(hidden, neighbours)
        for batch, lengths in pack.split(hidden):
            batch *= self._excite(self._squeeze(lengths.mean(batch)))
        return hidden.add_(self._shortcut(rows))


class _AttentivePooling:
    def __init__(self, pooling: Any, dtype: torch.dtype) -> None:
        conv, channels = pooling.tdnn.conv.conv, pooling.conv.conv.out_channels
        # The clip's mean and deviation are the same for all its frames, so they are multiplied once.
        self._from_frame = Dense(conv.weight[:, :channels, 0], conv.bias, dtype)
        self._from_clip = (
            Dense(conv.weight[:, channels:, 0], None, torch.float32) if pooling.global_context else None
        )
        self._activation = nn.Sequential(pooling.tdnn.activation, pooling.tdnn.norm.norm, pooling.tanh)
        self._score, self._floor = _pointwise(pooling.conv, dtype), pooling.eps

    def __call__(self, rows: Tensor, pack: Pack) -> Tensor:
        hidden = self._from_frame(rows).float()
        if self._from_clip:
            for (batch, lengths), (attention, _) in zip(pack.split(rows), pack.split(hidden), strict=True):
                attention += self._from_clip(self._side_by_side(*lengths.mean_and_variance(batch)))
        scores = self._score(self._activation(hidden))
        return pack.join(
            self._weighted_statistics(batch, batch_scores, lengths)
            for (batch, lengths), (batch_scores, _) in zip(pack.split(rows), pack.split(scores), strict=True)
        )

    def _weighted_statistics(self, batch: Tensor, scores: Tensor, lengths: Lengths) -> Tensor:
        weights = lengths.filled(scores.float(), -math.inf).softmax(1)
        mean = (weights * batch).sum(1, keepdim=True)
        return self._side_by_side(mean, (batch - mean).square_().mul_(weights).sum(1, keepdim=True))

    def _side_by_side(self, mean: Tensor, variance: Tensor) -> Tensor:
        return torch.cat([mean, variance.clamp(min=self._floor).sqrt()], dim=2)


def _pointwise(wrapper: Any, dtype: torch.dtype, activation: nn.Module | None = None) -> Dense:
    return Dense(wrapper.conv.weight[:, :, 0], wrapper.conv.bias, dtype, activation)
