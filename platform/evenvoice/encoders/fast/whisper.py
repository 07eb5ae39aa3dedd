"""Whisper's encoder on a clip's own length, in place of 30 s of padding."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.activations import GELUActivation

from evenvoice.encoders.fast.products import Convolution, Dense, finer_than_bf16
from evenvoice.encoders.fast.transformer import Attention, Layer, Transformer
from evenvoice.encoders.packing import Batch, Lengths, Pack, padded

SPECTRA_A_SHAPE = 16
"""Clips within this many spectra of each other share their convolutions' compiled kernels."""
SENSITIVE_ATTENTION_LAYERS = 2
POWER_FLOOR = 1e-10
DECADES_KEPT = 8


class WhisperNetwork:
    def __init__(self, encoder: Any, extractor: Any, dtype: torch.dtype) -> None:
        self._device, self.wants_own_threads = encoder.device, dtype == torch.int16
        self._hop = extractor.hop_length
        self._window = torch.hann_window(extractor.n_fft, device=self._device)
        self._mel_filters = torch.tensor(extractor.mel_filters, dtype=torch.float32, device=self._device)
        # The first layers settle which frames the later ones attend to, and rounding can tip that choice.
        self._first = Convolution(encoder.conv1, finer_than_bf16(dtype), GELUActivation())
        self._halve = Convolution(encoder.conv2, finer_than_bf16(dtype), GELUActivation())
        self._positions = encoder.embed_positions.weight
        layers = [
            _layer(layer, dtype, finer_than_bf16(dtype) if index < SENSITIVE_ATTENTION_LAYERS else dtype)
            for index, layer in enumerate(encoder.layers)
        ]
        self._transformer = Transformer(layers, encoder.layer_norm, norm_first=True)

    def hidden_states(self, batches: Sequence[Batch]) -> tuple[Pack, Iterator[Tensor]]:
        inputs, lengths = zip(*map(self._embed, batches), strict=True)
        pack = Pack(lengths)
        return pack, self._transformer.hidden_states(pack.join(inputs), pack)

    def _embed(self, batch: Batch) -> tuple[Tensor, Lengths]:
        spectra = Lengths((len(wave) // self._hop for wave in batch), self._device)
        frames = Lengths(((steps + 1) // 2 for steps in spectra.steps), self._device)
        features = self._first(spectra.filled(self._log_mel(batch, spectra)))
        features = self._halve(spectra.filled(features))
        return features[:, : frames.longest] + self._positions[: frames.longest], frames

    def _log_mel(self, batch: Batch, spectra: Lengths) -> Tensor:
        """What the preprocessor gives for each clip alone, but for a whole batch and on the device."""
        size = len(self._window)
        mirrored = [np.pad(wave, size // 2, mode="reflect") for wave in batch]
        waves = padded(mirrored, self._device, multiple=SPECTRA_A_SHAPE * self._hop)
        spectrum = torch.fft.rfft(waves.unfold(1, size, self._hop) * self._window)
        power = (spectrum.real.square() + spectrum.imag.square()) @ self._mel_filters
        decades = spectra.filled(power).clamp(min=POWER_FLOOR).log10()
        return decades.maximum(decades.amax((1, 2), keepdim=True) - DECADES_KEPT) / 4 + 1


def _layer(layer: Any, dtype: torch.dtype, attention_dtype: torch.dtype) -> Layer:
    return Layer(
        Attention(layer.self_attn, attention_dtype),
        layer.self_attn_layer_norm,
        Dense(layer.fc1.weight, layer.fc1.bias, dtype, layer.activation_fn),
        Dense(layer.fc2.weight, layer.fc2.bias, dtype),
        layer.final_layer_norm,
    )
