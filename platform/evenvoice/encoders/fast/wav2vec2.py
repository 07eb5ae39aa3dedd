"""HuBERT, wav2vec2 and WavLM: convolutions over the waveform, then a transformer."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from evenvoice.encoders.fast.products import Convolution, Dense, finer_than_bf16, values_of
from evenvoice.encoders.fast.transformer import Attention, Layer, Transformer
from evenvoice.encoders.packing import Batch, Lengths, Pack, padded
from evenvoice.encoders.windows import steps_for

FRAMES_A_SHAPE = 4
"""Clips within this many frames of each other share their convolutions' compiled kernels."""
CPU_FRAMES_AT_ONCE = 48
"""The first convolutions give 200 KB a frame, so a whole clip's would leave the cache."""
VARIANCE_FLOOR = 1e-7
"""As in transformers' preprocessor."""
SENSITIVE_CONVOLUTIONS = 3
"""The last ones do a thirtieth of the arithmetic, but in bf16 they cause most of the convolutions' error."""


class Wav2Vec2Network:
    def __init__(self, model: Any, extractor: Any, dtype: torch.dtype) -> None:
        config, encoder = model.config, model.encoder
        self._device, self._dtype = model.device, values_of(dtype)
        self.wants_own_threads = dtype == torch.int16
        self._normalises = extractor.do_normalize
        self._windows = list(zip(config.conv_kernel, config.conv_stride, strict=True))
        self._first, *later = model.feature_extractor.conv_layers
        self._later = [
            _convolution_block(
                block, finer_than_bf16(dtype) if block in later[-SENSITIVE_CONVOLUTIONS:] else dtype
            )
            for block in later
        ]
        self._feature_norm = getattr(model.feature_projection, "layer_norm", nn.Identity())
        projection = model.feature_projection.projection
        self._project = Dense(projection.weight, projection.bias, finer_than_bf16(dtype))
        self._position_norm = getattr(encoder.pos_conv_embed, "batch_norm", None) or nn.Identity()
        self._position = Convolution(encoder.pos_conv_embed.conv, dtype, encoder.pos_conv_embed.activation)
        # Fine-tuning drives the last layer's attention scores into the hundreds, too far for bf16.
        *lower, last = encoder.layers
        self._transformer = Transformer(
            [*(_layer(layer, dtype, dtype) for layer in lower), _layer(last, dtype, finer_than_bf16(dtype))],
            encoder.layer_norm,
            norm_first=config.do_stable_layer_norm,
            position_bias=getattr(encoder.layers[0].attention, "compute_bias", None),
        )

    def hidden_states(self, batches: Sequence[Batch]) -> tuple[Pack, Iterator[Tensor]]:
        pack = Pack(
            Lengths((self._frames_in(len(wave)) for wave in batch), self._device) for batch in batches
        )
        features = pack.join(
            self._convolve(batch)[:, : frames.longest]
            for batch, frames in zip(batches, pack.batches, strict=True)
        )
        rows = self._project(self._feature_norm(features.float()))
        positions = pack.join(
            self._position(frames.filled(self._position_norm(batch.mT).mT))[:, : frames.longest]
            for batch, frames in pack.split(rows)
        )
        return pack, self._transformer.hidden_states(rows + positions, pack)

    def _frames_in(self, samples: int) -> int:
        for kernel, stride in self._windows:
            samples = (samples - kernel) // stride + 1
        return samples

    def _convolve(self, batch: Batch) -> Tensor:
        hop = math.prod(stride for _, stride in self._windows)
        waves = padded(batch, self._device, multiple=FRAMES_A_SHAPE * hop)
        if self._normalises:
            mean, variance = Lengths(map(len, batch), self._device).mean_and_variance(waves[..., None])
            waves = (waves - mean[:, 0]) * (variance[:, 0] + VARIANCE_FLOOR).rsqrt()
        kernel, stride = self._windows[0]
        real_patches = Lengths(((len(wave) - kernel) // stride + 1 for wave in batch), self._device)
        patches, filters, bias = self._first_factors(waves.unfold(1, kernel, stride), real_patches)
        frames = self._frames_in(waves.shape[1])
        at_once = CPU_FRAMES_AT_ONCE if waves.is_cpu else frames
        stretches = []
        for first in range(0, frames, at_once):
            start, count = first * hop // stride, steps_for(min(at_once, frames - first), self._windows[1:])
            features = _precise_product(patches[:, start : start + count], filters, bias, self._dtype)
            if isinstance(self._first.layer_norm, nn.LayerNorm):
                features = self._first.layer_norm(features.float())
            features = self._first.activation(features)
            for block in self._later:
                features = block(features)
            stretches.append(features)
        return torch.cat(stretches, dim=1)

    def _first_factors(self, patches: Tensor, lengths: Lengths) -> tuple[Tensor, Tensor, Tensor | None]:
        """The first convolution as patches @ filters + bias."""
        conv, norm = self._first.conv, self._first.layer_norm
        filters, bias = conv.weight[:, 0].T, conv.bias
        if isinstance(norm, nn.GroupNorm):
            # This norm runs over a clip's time. Each channel's variance follows from the small covariance of
            # the patches, so the norm folds into the filters and never passes over their large output.
            patches = lengths.filled(patches - lengths.mean(patches))
            exact_patches, exact_filters = patches.double(), filters.double()
            covariance = exact_patches.mT @ exact_patches / lengths.counts
            variance = (covariance @ exact_filters * exact_filters).sum(1, keepdim=True).float()
            filters, bias = filters * norm.weight * (variance + norm.eps).rsqrt(), norm.bias
        return patches, filters.expand(len(patches), -1, -1), bias


def _precise_product(patches: Tensor, filters: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    """patches @ filters + bias. One bf16 is too coarse for a waveform, so each factor is split into two."""
    if bias is not None:
        patches = nn.functional.pad(patches, (0, 1), value=1.0)
        filters = torch.cat([filters, bias.expand(len(filters), 1, -1)], dim=1)
    if dtype == torch.float32:
        return patches @ filters
    coarse_patches, coarse_filters = patches.to(dtype), filters.to(dtype)
    fine_patches, fine_filters = (patches - coarse_patches).to(dtype), (filters - coarse_filters).to(dtype)
    return torch.cat([coarse_patches, fine_patches, coarse_patches], dim=2) @ torch.cat(
        [coarse_filters, coarse_filters, fine_filters], dim=1
    )


def _convolution_block(block: Any, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    if not hasattr(block, "layer_norm"):
        return Convolution(block.conv, dtype, block.activation)
    convolve, norm, activation = Convolution(block.conv, dtype), block.layer_norm, block.activation
    return lambda features: activation(norm(convolve(features).float()))


def _layer(layer: Any, dtype: torch.dtype, attention_dtype: torch.dtype) -> Layer:
    expand, contract = layer.feed_forward.intermediate_dense, layer.feed_forward.output_dense
    return Layer(
        Attention(layer.attention, attention_dtype),
        layer.layer_norm,
        Dense(expand.weight, expand.bias, dtype, layer.feed_forward.intermediate_act_fn),
        Dense(contract.weight, contract.bias, dtype),
        layer.final_layer_norm,
    )
