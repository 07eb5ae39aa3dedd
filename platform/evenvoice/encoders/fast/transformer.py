"""The transformer layers that all frame encoders share, on the rows of a pack.

Products run in the compute dtype. The residual stream and its norms stay in fp32.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from evenvoice.encoders.fast.products import Dense, values_of
from evenvoice.encoders.packing import Lengths, Pack

# cuDNN's attention is left out: it compiles for every new length.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
QUERIES_A_BLOCK = 256
"""So many queries' scores fit a CPU's cache."""


class Attention:
    """Self-attention within each clip, with WavLM's gated position bias where the model has it."""

    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        self._heads, self._dtype = module.num_heads, values_of(dtype)
        query, key, value, output = module.q_proj, module.k_proj, module.v_proj, module.out_proj
        # The keys' bias cancels in the softmax, and would only use up their precision.
        self._project = Dense(
            torch.cat([query.weight * module.scaling, key.weight, value.weight]),
            torch.cat([query.bias * module.scaling, torch.zeros_like(query.bias), value.bias]),
            dtype,
        )
        self._output = Dense(output.weight, output.bias, dtype)
        if hasattr(module, "gru_rel_pos_linear"):
            self._gate, self._gate_scale = module.gru_rel_pos_linear, module.gru_rel_pos_const.flatten()

    def __call__(self, rows: Tensor, pack: Pack, position_bias: Tensor | None) -> Tensor:
        projected = pack.split(self._project(rows).unflatten(1, (3, self._heads, -1)))
        biases = [None] * len(projected) if position_bias is None else self._gated(position_bias, rows, pack)
        mixed = (
            _attend(batch, bias, lengths).transpose(1, 2)
            for (batch, lengths), bias in zip(projected, biases, strict=True)
        )
        return self._output(pack.join(mixed).flatten(1))

    def _gated(self, position_bias: Tensor, rows: Tensor, pack: Pack) -> Iterator[Tensor]:
        scores = self._gate(rows.unflatten(1, (self._heads, -1)))
        update, reset = scores.unflatten(2, (2, -1)).sum(3).sigmoid().unbind(2)
        for gates, lengths in pack.split(2 + update * (reset * self._gate_scale - 1)):
            steps = lengths.longest
            yield (gates.mT[..., None] * position_bias[:, :steps, :steps]).to(self._dtype).contiguous()


def _attend(projected: Tensor, bias: Tensor | None, lengths: Lengths) -> Tensor:
    query, key, value = projected.permute(2, 0, 3, 1, 4)
    if min(lengths.steps) < lengths.longest:
        real_keys = lengths.mask(lengths.longest).mT[:, None]
        bias = real_keys if bias is None else bias.masked_fill(~real_keys, -math.inf)
    if query.is_cpu and query.dtype == torch.bfloat16 and bias is None:
        # Twice as fast as the fused kernel.
        blocks = query.split(QUERIES_A_BLOCK, dim=2)
        return torch.cat([(block @ key.mT).softmax(-1) @ value for block in blocks], dim=2)
    # That choice holds for the whole process, so the CPU's threads leave it alone.
    with nullcontext() if query.is_cpu else sdpa_kernel(ATTENTION_KERNELS):
        return functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)


@dataclass(frozen=True)
class Layer:
    attention: Attention
    attention_norm: nn.Module
    expand: Dense
    contract: Dense
    feed_forward_norm: nn.Module


@dataclass(frozen=True)
class Transformer:
    layers: Sequence[Layer]
    norm: nn.Module
    norm_first: bool
    """Whether each block normalises its input, and `norm` ends the stack. Otherwise `norm` begins it."""
    position_bias: Callable[[int, int], Tensor] | None = None

    def hidden_states(self, rows: Tensor, pack: Pack) -> Iterator[Tensor]:
        """The input of every layer, then the stack's output."""
        longest = max(batch.longest for batch in pack.batches)
        bias = self.position_bias(longest, longest) if self.position_bias else None
        rows = rows if self.norm_first else self.norm(rows)
        for layer in self.layers:
            yield rows
            if self.norm_first:
                rows = rows + layer.attention(layer.attention_norm(rows), pack, bias)
                rows = rows + layer.contract(layer.expand(layer.feed_forward_norm(rows)))
            else:
                rows = layer.attention_norm(rows + layer.attention(rows, pack, bias))
                rows = layer.feed_forward_norm(rows + layer.contract(layer.expand(rows)))
        yield self.norm(rows) if self.norm_first else rows
