"""The preprocessors of transformers, which compute in NumPy, as operations that an export can follow."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenvoice.encoders.fast.wav2vec2 import VARIANCE_FLOOR
from evenvoice.encoders.fast.whisper import DECADES_KEPT, POWER_FLOOR

FrontEnd = Callable[[Tensor], dict[str, Tensor]]
"""From 1 × samples to the model's arguments."""

# Kaldi's filterbanks, as Wav2Vec2-BERT's preprocessor fixes them.
_KALDI_HOP, _KALDI_TRANSFORM, _KALDI_FULL_SCALE, _PRE_EMPHASIS = 160, 512, 2**15, 0.97


def _normalised_waveform(extractor: Any) -> FrontEnd:
    def inputs(wave: Tensor) -> dict[str, Tensor]:
        return {"input_values": _standardised(wave, correction=0) if extractor.do_normalize else wave}

    return inputs


def _log_mel(extractor: Any) -> FrontEnd:
    size = extractor.n_fft
    window = torch.hann_window(size, dtype=torch.float64).diag().numpy()
    mel_power = _mel_power(window, size, extractor.hop_length, extractor.mel_filters)

    def inputs(wave: Tensor) -> dict[str, Tensor]:
        mirrored = functional.pad(wave, (size // 2, size // 2), "reflect")
        decades = mel_power(mirrored)[:, :-1].clamp(min=POWER_FLOOR).log10()
        return {"input_features": decades.maximum(decades.max() - DECADES_KEPT).mT / 4 + 1}

    return inputs


def _stacked_filterbanks(extractor: Any) -> FrontEnd:
    size, stride = len(extractor.window), extractor.stride
    emphasis = np.eye(size) - _PRE_EMPHASIS * np.eye(size, k=-1)
    emphasis[0, 0] -= _PRE_EMPHASIS
    preparation = np.diag(extractor.window) @ emphasis @ (np.eye(size) - 1 / size) * _KALDI_FULL_SCALE
    mel_power = _mel_power(preparation, _KALDI_TRANSFORM, _KALDI_HOP, extractor.mel_filters)

    def inputs(wave: Tensor) -> dict[str, Tensor]:
        banks = _standardised(mel_power(wave).clamp(min=torch.finfo().eps).log(), correction=1)
        frames = banks.shape[1] // stride
        return {"input_features": banks[:, : frames * stride].reshape(1, frames, stride * banks.shape[2])}

    return inputs


FRONT_ENDS: dict[str, Callable[[Any], FrontEnd]] = {
    "Wav2Vec2FeatureExtractor": _normalised_waveform,
    "WhisperFeatureExtractor": _log_mel,
    "SeamlessM4TFeatureExtractor": _stacked_filterbanks,
}
"""By the name of the preprocessor's class."""


def _standardised(values: Tensor, correction: int) -> Tensor:
    centred = values - values.mean(1, keepdim=True)
    return centred / (centred.var(1, keepdim=True, correction=correction) + VARIANCE_FLOOR).sqrt()


def _mel_power(
    preparation: np.ndarray, transform_size: int, hop: int, mel_filters: np.ndarray
) -> Callable[[Tensor], Tensor]:
    """From 1 × samples to 1 × frames × bands. `preparation` is the matrix that a frame passes first.

    The Fourier transform is a convolution here, which every runtime has and computes quickly.
    """
    spectra = np.fft.rfft(preparation, transform_size, axis=0)
    kernels = torch.tensor(np.concatenate([spectra.real, spectra.imag])[:, None], dtype=torch.float32)
    filters = torch.tensor(np.concatenate([mel_filters, mel_filters]), dtype=torch.float32)
    return lambda wave: functional.conv1d(wave[:, None], kernels, stride=hop).square().mT @ filters
