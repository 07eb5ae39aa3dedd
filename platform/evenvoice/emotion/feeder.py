"""Brings batches of stored features to the device, with the clips end to end instead of padded."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# The rest of the room on a GPU is left for training.
_RESIDENT_SHARE = 0.5
_UPLOAD_CLIPS = 256


class Batch(NamedTuple):
    rows: Tensor
    """All clips' rows. Those past the last offset are filler, and affect nothing."""
    offsets: Tensor
    """Clip i is rows[offsets[i] : offsets[i + 1]]."""
    frames: Sequence[np.ndarray] = ()
    """For a head that reads frames beside its rows: each clip's, still in the store."""


class Feeder:
    """Streams from the store, or on a GPU keeps the features there if they fit."""

    def __init__(
        self, clips: Sequence[np.ndarray], device: torch.device, frames: Sequence[np.ndarray] = ()
    ) -> None:
        self.clips, self.device, self.frames = clips, device, frames
        self._lengths = np.array([len(clip) for clip in clips])
        self.longest = int(self._lengths.max())
        """The most rows of any clip."""
        self._starts = self._lengths.cumsum() - self._lengths
        self._resident: Tensor | None = None
        size = int(self._lengths.sum()) * clips[0][0].nbytes
        # A head that also reads frames needs the room, and spends its time on them.
        if device.type == "cuda" and not frames and size < _RESIDENT_SHARE * _room(device):
            self._resident = self._stream(np.arange(1), int(self._lengths.sum()))
            for first in range(0, len(clips), _UPLOAD_CLIPS):
                rows = self._read(range(first, min(first + _UPLOAD_CLIPS, len(clips))))
                self._resident[self._starts[first] :][: len(rows)].copy_(rows)

    def batch(self, chosen: np.ndarray) -> Batch:
        lengths = self._lengths[chosen]
        offsets = np.concatenate([[0], lengths.cumsum()])
        total = int(offsets[-1])
        capacity = _few_sizes(total) if self.device.type == "cuda" and total > len(chosen) else total
        frames = [self.frames[clip] for clip in chosen] if self.frames else ()
        if self._resident is None:
            return Batch(self._stream(chosen, capacity), self.send(offsets), frames)
        index = np.zeros(capacity, np.int64)
        index[:total] = np.repeat(self._starts[chosen] - offsets[:-1], lengths) + np.arange(total)
        return Batch(self._resident.index_select(0, self.send(index)), self.send(offsets), frames)

    def send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def _read(self, chosen: Iterable[int]) -> Tensor:
        return torch.from_numpy(np.concatenate([self.clips[clip] for clip in chosen]))

    def _stream(self, chosen: np.ndarray, capacity: int) -> Tensor:
        rows = self._read(chosen).to(self.device, non_blocking=True)
        return (
            rows if len(rows) == capacity else torch.nn.functional.pad(rows, (0, 0, 0, capacity - len(rows)))
        )


def _room(device: torch.device) -> float:
    """The free memory, within this process's share of the GPU."""
    free, total = torch.cuda.mem_get_info(device)
    return min(free, total * torch.cuda.get_per_process_memory_fraction())


def _few_sizes(rows: int) -> int:
    """Round up by at most an eighth, since each size needs a CUDA graph of its own."""
    step = 1 << max(rows.bit_length() - 4, 9)
    return -(-rows // step) * step
