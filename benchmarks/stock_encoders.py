"""The ways to get an encoder's last layer from stock parts. Whisper runs on each clip's own length in all."""

import copy
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers

from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.hardware import native_precision

Encode = Callable[[list[np.ndarray]], list[np.ndarray]]
BATCH_SECONDS = {"cpu": 20, "cuda": 240}


class LastLayer(torch.nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
        self.is_whisper = model.config.model_type == "whisper"
        self.model = model.encoder if self.is_whisper else model

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        model, gelu = self.model, torch.nn.functional.gelu
        if not self.is_whisper:
            return model(inputs).last_hidden_state
        frames = gelu(model.conv2(gelu(model.conv1(inputs)))).transpose(1, 2)
        frames = frames + model.embed_positions.weight[: frames.shape[1]]
        for layer in model.layers:
            frames = layer(frames, None)
        return model.layer_norm(frames)


def stock_ways(folder: Path, device: torch.device, scratch: Path) -> dict[str, Encode]:
    """The first is the reference for values: fp32, a clip at a time."""
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    model = LastLayer(folder).eval().requires_grad_(False)

    def inputs_of(waves: list[np.ndarray]) -> torch.Tensor:
        features = extractor(waves, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt")
        return features[extractor.model_input_names[0]]

    def with_torch(dtype: torch.dtype, batched: bool) -> Encode:
        own = copy.deepcopy(model).to(device, dtype)

        @torch.inference_mode()
        def encode(waves: list[np.ndarray]) -> list[np.ndarray]:
            batches = _batches(waves, device) if batched else [[wave] for wave in waves]
            outputs = (own(inputs_of(batch).to(device, dtype)).half().cpu().numpy() for batch in batches)
            return [clip for batch in outputs for clip in batch]

        return encode

    ways = {}
    for name, dtype in {"fp32": torch.float32, native_precision(device): _native_dtype(device)}.items():
        ways |= {f"{name}": with_torch(dtype, False), f"{name}, batched": with_torch(dtype, True)}
    if device.type == "cpu":
        session = _exported(model, inputs_of([np.zeros(SAMPLE_RATE, np.float32)]), scratch / "model.onnx")
        ways["ONNX Runtime"] = lambda waves: [
            session.run(None, {"inputs": inputs_of([wave]).numpy()})[0][0] for wave in waves
        ]
    return ways


def _native_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if native_precision(device) == "bf16" else torch.float32


def _batches(waves: list[np.ndarray], device: torch.device) -> list[list[np.ndarray]]:
    """On a CPU only equal lengths share a batch, which is exact. A GPU may pad, though that is not."""
    batches, ordered = [], sorted(waves, key=len, reverse=True)
    for _, group in itertools.groupby(ordered, len if device.type == "cpu" else lambda _: 0):
        group = list(group)
        while group:
            count = max(1, BATCH_SECONDS[device.type] * SAMPLE_RATE // len(group[0]))
            batches, group = [*batches, group[:count]], group[count:]
    return batches


def _exported(model: LastLayer, example: torch.Tensor, path: Path):
    import onnxruntime

    axes = {"inputs": {example.ndim - 1: "time"}}
    torch.onnx.export(model, (example,), path, input_names=["inputs"], dynamic_axes=axes, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(path, options)
