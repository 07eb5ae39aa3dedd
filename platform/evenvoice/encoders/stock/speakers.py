"""The speaker encoders of SpeechBrain and of transformers, a clip at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.encoders.stock.network import StockNetwork
from evenvoice.encoders.stock.speechbrain_files import SpeechBrainModules
from evenvoice.encoders.windows import steps_for

_STACKED_SPECTRA = [(400, 160), (2, 2)]
"""How Wav2Vec2-BERT, which has no convolutions over the waveform, makes its frames."""


class StockSpeechBrain(StockNetwork):
    def __init__(self, modules: SpeechBrainModules, device: torch.device) -> None:
        super().__init__(modules.embedding_model, device)
        self._modules = modules

    def spectra(self, wave: np.ndarray) -> torch.Tensor:
        """[steps, bands], on the CPU."""
        filterbank, normalise, _ = self._modules
        return normalise(filterbank(torch.tensor(wave, dtype=torch.float32)[None]))[0]

    def embed(self, waves: Sequence[np.ndarray]) -> np.ndarray:
        clips = [self.spectra(wave)[None].to(self.device) for wave in waves]
        with self.in_precision():
            return torch.cat([self.model(spectra)[0] for spectra in clips]).float().cpu().numpy()


class StockXVector(StockNetwork):
    def __init__(self, model: Any, extractor: Any, device: torch.device) -> None:
        super().__init__(model, device)
        self.extractor, config = extractor, model.config
        self.frames_lost = sum((layer.kernel_size - 1) * layer.dilation for layer in model.tdnn)
        framing = _STACKED_SPECTRA
        if hasattr(config, "conv_kernel"):
            framing = list(zip(config.conv_kernel, config.conv_stride, strict=True))
        self._shortest = steps_for(self.frames_lost + 2, framing)

    def long_enough(self, wave: np.ndarray) -> np.ndarray:
        """A deviation needs two frames after the head's convolutions, so a shorter clip is repeated."""
        return np.resize(wave, max(len(wave), self._shortest))

    def embed(self, waves: Sequence[np.ndarray]) -> np.ndarray:
        options = {"sampling_rate": SAMPLE_RATE, "return_tensors": "pt", "return_attention_mask": False}
        clips = [self.extractor(self.long_enough(wave), **options).to(self.device) for wave in waves]
        with self.in_precision():
            return torch.cat([self.model(**inputs).embeddings for inputs in clips]).float().cpu().numpy()
