"""SpeechBrain's ECAPA and x-vector, and the x-vector models of transformers, run on packs of clips."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from evenvoice.encoders.fast.tdnn import Ecapa, XVector, mirrored_neighbours
from evenvoice.encoders.fast.wav2vec2 import Wav2Vec2Network
from evenvoice.encoders.packing import Batch, Lengths, Pack, map_packs, padded
from evenvoice.encoders.stock.speakers import StockSpeechBrain, StockXVector


class _PackedSpeakers(ABC):
    _device: torch.device

    def embed(self, waves: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(
            map_packs(lambda batches: self._embed_pack(batches).cpu().numpy(), waves, self._device)
        )

    @abstractmethod
    def _embed_pack(self, batches: Sequence[Batch]) -> Tensor: ...


class FastSpeechBrain(_PackedSpeakers):
    def __init__(self, stock: StockSpeechBrain, dtype: torch.dtype) -> None:
        self._device, self._spectra = stock.device, stock.spectra
        self._network = (Ecapa if hasattr(stock.model, "asp") else XVector)(stock.model, dtype)

    def _embed_pack(self, batches: Sequence[Batch]) -> Tensor:
        spectra = [[self._spectra(wave).numpy() for wave in batch] for batch in batches]
        pack = Pack(Lengths(map(len, batch), self._device) for batch in spectra)
        rows = pack.join(padded(batch, self._device) for batch in spectra)
        return self._network(rows, pack, cache(partial(mirrored_neighbours, pack)))


class FastXVector(_PackedSpeakers):
    def __init__(self, stock: StockXVector, dtype: torch.dtype) -> None:
        model, config = stock.model, stock.model.config
        self._device, self._long_enough, self._frames_lost = (
            stock.device,
            stock.long_enough,
            stock.frames_lost,
        )
        self._network = Wav2Vec2Network(model.base_model, stock.extractor, dtype)
        only_last = [0.0] * config.num_hidden_layers + [1.0]
        self._shares = model.layer_weights.softmax(0).tolist() if config.use_weighted_layer_sum else only_last
        self._head, self._project = torch.nn.Sequential(model.projector, *model.tdnn), model.feature_extractor

    def _embed_pack(self, batches: Sequence[Batch]) -> Tensor:
        pack, layers = self._network.hidden_states([list(map(self._long_enough, batch)) for batch in batches])
        mixed = torch.zeros((), device=self._device)
        for share, rows in zip(self._shares, layers, strict=True):
            mixed = mixed + share * rows
        pooled = []
        for batch, frames in pack.split(mixed):
            remaining = Lengths((steps - self._frames_lost for steps in frames.steps), self._device)
            pooled.append(torch.cat(remaining.mean_and_sample_deviation(self._head(batch)), dim=2))
        return self._project(pack.join(pooled))
