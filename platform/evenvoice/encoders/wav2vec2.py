"""HuBERT, wav2vec2 and WavLM: convolutions over the waveform, then a transformer."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from evenvoice.encoders.packing import Batch, Lengths, Pack, padded
from evenvoice.encoders.products import Convolution, Dense
from evenvoice.encoders.transformer import Attention, Layer, Transformer

FRAMES_A_SHAPE = 4
"""Clips within this many frames of each other share their convolutions' compiled kernels."""
VARIANCE_FLOOR = 1e-7
"""As in transformers' preprocessor."""
FP32_CONVOLUTIONS = 3
"""The last ones do a thirtieth of the arithmetic, but in bf16 they cause most of the convolutions' error."""


class Wav2Vec2Network:
    def __init__(self, model: Any, preprocessor: dict[str, Any], dtype: torch.dtype) -> None:
        config, encoder = model.config, model.encoder
        self._device, self._dtype = model.device, dtype
        self._normalises = preprocessor.get("do_normalize", True)
        self._windows = list(zip(config.conv_kernel, config.conv_stride, strict=True))
        self._first, *later = model.feature_extractor.conv_layers
        self._later = [
            _convolution_block(block, torch.float32 if block in later[-FP32_CONVOLUTIONS:] else dtype)
            for block in later
        ]
        self._feature_norm = getattr(model.feature_projection, "layer_norm", nn.Identity())
        projection = model.feature_projection.projection
        self._project = Dense(projection.weight, projection.bias, torch.float32)
        self._position_norm = getattr(encoder.pos_conv_embed, "batch_norm", None) or nn.Identity()
        self._position = Convolution(encoder.pos_conv_embed.conv, dtype, encoder.pos_conv_embed.activation)
        # Fine-tuning drives the last layer's attention scores into the hundreds, too far for bf16.
        *lower, last = encoder.layers
        self._transformer = Transformer(
            [*(_layer(layer, dtype, dtype) for layer in lower), _layer(last, dtype, torch.float32)],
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

    def samples_for(self, frames: int) -> int:
        """The length of the shortest clip with that many frames."""
        for kernel, stride in reversed(self._windows):
            frames = (frames - 1) * stride + kernel
        return frames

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
        features = self._first_block(waves.unfold(1, kernel, stride), real_patches)
        for block in self._later:
            features = block(features)
        return features

    def _first_block(self, patches: Tensor, lengths: Lengths) -> Tensor:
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
        features = _precise_product(patches, filters.expand(len(patches), -1, -1), bias, self._dtype)
        if isinstance(norm, nn.LayerNorm):
            features = norm(features.float())
        return self._first.activation(features)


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
