"""Runs a plug-in's encoder, which is a plain function or class, on one window of audio at a time."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from evenvoice.encoders.frames import FLOAT16_LIMIT, ClipFeatures, join_windows
from evenvoice.encoders.windows import split_into_windows
from evenvoice.errors import UserError
from evenvoice.register import Method


class PluginRunner:
    """It stands in for a `FrameEncoder` or a `SpeakerEncoder`. The caller looks for NaN in its results."""

    def __init__(self, method: Method, device: torch.device) -> None:
        self._name, self._width, self._layers = method.name, method.traits["width"], method.traits["layers"]
        self._call: Any = method.load()
        if isinstance(self._call, type):
            takes_device = "device" in inspect.signature(self._call).parameters
            self._call = self._call(**({"device": device} if takes_device else {}))
        if isinstance(self._call, torch.nn.Module):
            self._call.eval()

    def encode(self, waves: Sequence[np.ndarray], frame_layers: Sequence[int]) -> list[ClipFeatures]:
        windows, spans = split_into_windows(waves)
        encoded = [self._features(window, frame_layers) for window in windows]
        return [join_windows(encoded[span]) for span in spans]

    def embed(self, waves: Sequence[np.ndarray]) -> np.ndarray:
        windows, spans = split_into_windows(waves)
        vectors = list(map(self._vector, windows))
        return np.stack([np.mean(vectors[span], axis=0) for span in spans])

    def _features(self, window: np.ndarray, frame_layers: Sequence[int]) -> tuple[ClipFeatures, int]:
        output = self._output(window)
        layers = output[None] if output.ndim == 2 else output
        if layers.ndim != 3 or layers.shape[::2] != (self._layers, self._width) or not layers.size:
            wanted = f"{self._layers} layers × " * (self._layers > 1) + f"frames × {self._width}"
            raise self._misshapen(output, window, f"encoder.frames it must give {wanted}, with some frames")
        with np.errstate(invalid="ignore", over="ignore"):
            moments = [layers.mean(1, dtype=float), layers.std(1, dtype=float)]
        frames = None
        if frame_layers:
            side_by_side = np.hstack([layers[layer] for layer in frame_layers])
            frames = side_by_side.clip(-FLOAT16_LIMIT, FLOAT16_LIMIT).astype(np.float16)
        return ClipFeatures(frames, np.stack(moments, axis=1).astype(np.float32)), layers.shape[1]

    def _vector(self, window: np.ndarray) -> np.ndarray:
        if (output := self._output(window)).shape != (self._width,):
            raise self._misshapen(
                output, window, f"a speaker encoder it must give one vector of {self._width}"
            )
        return output

    @torch.no_grad()
    def _output(self, window: np.ndarray) -> np.ndarray:
        # Both arrays are copied: the other encoder reads the same audio, and this one may reuse its output.
        output = self._call(window.astype(np.float32))
        if isinstance(output, torch.Tensor):
            output = output.detach().float().cpu().numpy()
        if not isinstance(output, np.ndarray) or output.dtype.kind not in "biuf":
            kind = f"an array of {output.dtype}" if isinstance(output, np.ndarray) else type(output).__name__
            raise UserError(
                f"The encoder {self._name!r} gave {kind}. Return an array or a tensor of real numbers."
            )
        return output.astype(np.float32)

    def _misshapen(self, output: np.ndarray, window: np.ndarray, rule: str) -> UserError:
        return UserError(
            f"The encoder {self._name!r} gave the shape {output.shape} for {len(window)} samples. As {rule}. "
            "Change what it returns, or the numbers in its @register.encoder."
        )
