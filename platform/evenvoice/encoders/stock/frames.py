"""Any audio encoder of transformers, with the preprocessor that its checkpoint names."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.encoders.packing import Batch, Lengths, Pack
from evenvoice.encoders.stock.network import StockNetwork


class StockFrames(StockNetwork):
    # Some models keep state between calls.
    wants_own_threads = False
    padding: Mapping[str, str] = {}

    def __init__(self, model: Any, extractor: Any, device: torch.device) -> None:
        super().__init__(model, device)
        self.extractor = extractor

    def hidden_states(self, batches: Sequence[Batch]) -> tuple[Pack, Iterator[Tensor]]:
        # Each clip runs alone, because padding changes the features of many models.
        clips = [self.layers(wave) for batch in batches for wave in batch]
        pack = Pack(Lengths([len(layers[0])], self.device) for layers in clips)
        return pack, (torch.cat(layer).float() for layer in zip(*clips, strict=True))

    def layers(self, wave: np.ndarray) -> list[Tensor]:
        """[frames, width] for the input of every layer, and then for the model's output."""
        inputs = self.extractor(wave, sampling_rate=SAMPLE_RATE, return_tensors="pt", **self.padding)
        return self.layers_from(inputs.to(self.device))

    def layers_from(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """The same, from what the preprocessor makes of one clip."""
        with self.in_precision():
            output = self.model(**inputs, output_hidden_states=True)
        *lower, last = output.hidden_states
        # Some models end in an adapter or an upsampler, whose frames are not those of the layers.
        if (final := output.get("last_hidden_state")) is not None and final.shape == last.shape:
            last = final
        # A preprocessor that stacks spectra in pairs may pad the last frame.
        mask = inputs.get("attention_mask")
        frames = int(mask.sum()) if mask is not None and mask.shape == last.shape[:2] else None
        return [layer[0, :frames] for layer in (*lower, last)]


class StockWhisper(StockFrames):
    """The library's modules on a clip's own length. Its `forward` would insist on padding to 30 s."""

    padding: Mapping[str, str] = {"padding": "longest"}

    def layers_from(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        model, gelu = self.model, nn.functional.gelu
        with self.in_precision():
            frames = gelu(model.conv2(gelu(model.conv1(inputs["input_features"])))).mT
            states = [frames + model.embed_positions.weight[: frames.shape[1]]]
            for layer in model.layers:
                states.append(layer(states[-1], None))
            states[-1] = model.layer_norm(states[-1])
        return [layer[0] for layer in states]
