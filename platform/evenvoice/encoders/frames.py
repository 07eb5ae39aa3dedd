"""Frame features and their statistics from a pretrained model of any family."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import torch

from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.encoders.lookup import frame_shape
from evenvoice.encoders.packing import Batch, Pack, map_in_threads, map_packs
from evenvoice.encoders.paths import PathName, load_network
from evenvoice.encoders.windows import split_into_windows
from evenvoice.errors import UserError
from evenvoice.settings import EncoderPrecision

FLOAT16_LIMIT = torch.finfo(torch.float16).max


@dataclass(frozen=True)
class ClipFeatures:
    frames: np.ndarray | None
    """float16 [frames, layers asked for × width], or None when no layer was asked for."""
    statistics: np.ndarray
    """float32 [depth + 1, 2, width]: every layer's mean and population standard deviation over time."""


class FrameNetwork(Protocol):
    wants_own_threads: bool
    """Whether each thread should take its own clips. The int16 kernel cannot use PyTorch's threads."""

    def hidden_states(self, batches: Sequence[Batch]) -> tuple[Pack, Iterator[torch.Tensor]]:
        """Return how the clips' frames are packed into rows, and those rows for each layer in turn."""


class FrameEncoder:
    """Layer i is transformers' `hidden_states[i]`, and layer `depth` is its `last_hidden_state`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device,
        precision: EncoderPrecision,
        path: PathName | None = None,
    ) -> None:
        self.shape = frame_shape(checkpoint)
        self._name, self._device = checkpoint.name, device
        self._network: FrameNetwork = load_network(
            checkpoint, "frames", device, precision, self._outputs, path
        )

    @torch.inference_mode()
    def encode(self, waves: Sequence[np.ndarray], frame_layers: Sequence[int]) -> list[ClipFeatures]:
        """The features of each 16 kHz mono clip, with the frames of `frame_layers` side by side."""
        if unknown := [layer for layer in frame_layers if not 0 <= layer <= self.shape.depth]:
            raise UserError(f"{self._name} has no layer {unknown[0]}. Choose from 0 to {self.shape.depth}.")
        windows, spans = split_into_windows(waves)
        encode = partial(map_packs, partial(self._encode_pack, frame_layers), device=self._device)
        encoded = map_in_threads(encode, windows) if self._network.wants_own_threads else encode(windows)
        return [join_windows(encoded[span]) for span in spans]

    def _outputs(self, network: FrameNetwork, waves: list[np.ndarray]) -> torch.Tensor:
        def by_clip(batches: Sequence[Batch]) -> list[torch.Tensor]:
            pack, layers = network.hidden_states(batches)
            return pack.clips(torch.stack(list(layers), dim=1).cpu())

        return torch.cat(map_packs(by_clip, waves, self._device)).transpose(0, 1)

    def _encode_pack(
        self, frame_layers: Sequence[int], batches: Sequence[Batch]
    ) -> list[tuple[ClipFeatures, int]]:
        """Each window's features and number of frames."""
        pack, layers = self._network.hidden_states(batches)
        moments, kept = [], {}
        for layer, rows in enumerate(layers):
            by_batch = [torch.cat(lengths.mean_and_variance(batch), 1) for batch, lengths in pack.split(rows)]
            moments.append(torch.cat(by_batch))
            if layer in frame_layers:
                kept[layer] = rows.clamp(-FLOAT16_LIMIT, FLOAT16_LIMIT).half()
        statistics = torch.stack(moments, dim=1)
        statistics[:, :, 1].sqrt_()
        counts = [steps for batch in pack.batches for steps in batch.steps]
        frames: Sequence[np.ndarray | None] = [None] * len(counts)
        if kept:
            side_by_side = torch.cat([kept[layer] for layer in frame_layers], dim=1).cpu()
            frames = [clip.numpy() for clip in pack.clips(side_by_side)]
        return list(zip(map(ClipFeatures, frames, statistics.cpu().numpy()), counts, strict=True))


def join_windows(encoded: Sequence[tuple[ClipFeatures, int]]) -> ClipFeatures:
    """Make a clip's features from those of its windows, each given with its number of frames."""
    windows, counts = zip(*encoded, strict=True)
    if len(windows) == 1:
        return windows[0]
    means, deviations = np.stack([window.statistics for window in windows], dtype=float).transpose(2, 0, 1, 3)
    mean = np.average(means, axis=0, weights=counts)
    variance = np.average(deviations**2 + (means - mean) ** 2, axis=0, weights=counts)
    return ClipFeatures(
        None if windows[0].frames is None else np.concatenate([window.frames for window in windows]),
        np.stack([mean, np.sqrt(variance)], axis=1).astype(np.float32),
    )
