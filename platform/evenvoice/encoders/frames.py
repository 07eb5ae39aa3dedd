"""Frame features and their statistics from HuBERT, wav2vec2, WavLM and Whisper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from transformers import AutoFeatureExtractor, AutoModel

from evenvoice.encoders.checkpoints import Checkpoint, frame_shape
from evenvoice.encoders.pretrained import load_pretrained
from evenvoice.encoders.windows import SAMPLE_RATE, split_into_windows
from evenvoice.hardware import compute_dtype
from evenvoice.settings import Precision


@dataclass(frozen=True)
class ClipFeatures:
    frames: np.ndarray | None
    statistics: np.ndarray


class FrameEncoder:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, precision: Precision) -> None:
        self.shape = frame_shape(checkpoint)
        self._device, self._dtype = device, compute_dtype(precision, device)
        self._model = load_pretrained(AutoModel, checkpoint).to(device, self._dtype)
        self._preprocess = AutoFeatureExtractor.from_pretrained(checkpoint.folder())

    @torch.inference_mode()
    def encode(self, waves: Sequence[np.ndarray], frame_layers: Sequence[int]) -> list[ClipFeatures]:
        windows, spans = split_into_windows(waves)
        clips = []
        for span in spans:
            layers = torch.cat([self._layers(window) for window in windows[span]], dim=1)
            frames = layers[list(frame_layers)].transpose(0, 1).flatten(1).half().numpy()
            statistics = torch.stack([layers.mean(1), layers.std(1, correction=0)], dim=1).numpy()
            clips.append(ClipFeatures(frames if frame_layers else None, statistics))
        return clips

    def _layers(self, window: np.ndarray) -> torch.Tensor:
        inputs = self._preprocess(window, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt")
        signal = inputs[self._model.main_input_name].to(self._device, self._dtype)
        if self._model.config.model_type == "whisper":
            encoder, gelu = self._model.encoder, torch.nn.functional.gelu
            frames = gelu(encoder.conv2(gelu(encoder.conv1(signal)))).mT
            layers = [frames + encoder.embed_positions.weight[: frames.shape[1]]]
            for layer in encoder.layers:
                layers.append(layer(layers[-1], None))
            last = encoder.layer_norm(layers[-1])
        else:
            output = self._model(signal, output_hidden_states=True)
            layers, last = output.hidden_states, output.last_hidden_state
        return torch.cat([*layers[:-1], last]).float().cpu()
