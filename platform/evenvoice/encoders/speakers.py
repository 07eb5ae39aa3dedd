"""One speaker embedding a clip, from a pretrained model of any family."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.encoders.paths import PathName, load_network
from evenvoice.encoders.windows import split_into_windows
from evenvoice.settings import EncoderPrecision


class SpeakerNetwork(Protocol):
    def embed(self, waves: Sequence[np.ndarray]) -> np.ndarray:
        """[clips, dimension], for clips no longer than a window."""


class SpeakerEncoder:
    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device,
        precision: EncoderPrecision,
        path: PathName | None = None,
    ) -> None:
        self._network: SpeakerNetwork = load_network(checkpoint, "speaker", device, precision, _outputs, path)

    @torch.inference_mode()
    def embed(self, waves: Sequence[np.ndarray]) -> np.ndarray:
        """float32 [clips, dimension], not normalised. A clip over 30 s gets the mean of its windows'."""
        windows, spans = split_into_windows(waves)
        by_window = self._network.embed(windows)
        return np.array([by_window[span].mean(0) for span in spans], np.float32)


def _outputs(network: SpeakerNetwork, waves: list[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(network.embed(waves))[None]
