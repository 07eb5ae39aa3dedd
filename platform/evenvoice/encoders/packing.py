"""Computing on many clips at once, with the results of each clip alone.

A batch is clips padded to one length. A pack is batches whose frames are the rows of one matrix, so that a
linear layer reads its weights once for them all. A CPU pays for padding, so there each batch is one clip.
A GPU pays for launches, so there each pack is one batch of similar lengths.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from evenvoice.corpora.rate import SAMPLE_RATE

CPU_PACK_SAMPLES = 20 * SAMPLE_RATE
GPU_PACK_SAMPLES = 240 * SAMPLE_RATE

Batch = Sequence[np.ndarray]


class Lengths:
    """How many steps of each clip in a [clips, steps, channels] tensor are real."""

    def __init__(self, steps: Iterable[int], device: torch.device) -> None:
        self.steps = list(steps)
        self.longest = max(self.steps)
        self.counts = torch.tensor(self.steps).to(device, non_blocking=True)[:, None, None]

    def mask(self, steps: int) -> Tensor:
        """[clips, steps, 1], true on real steps."""
        return torch.arange(steps, device=self.counts.device)[:, None] < self.counts

    def filled(self, values: Tensor, fill: float = 0.0) -> Tensor:
        if min(self.steps) == values.shape[1]:
            return values
        return torch.where(self.mask(values.shape[1]), values, fill)

    def mean(self, values: Tensor) -> Tensor:
        """[clips, 1, channels]."""
        return self.filled(values).sum(1, keepdim=True) / self.counts

    def mean_and_variance(self, values: Tensor) -> tuple[Tensor, Tensor]:
        # Two passes of sums are twenty times faster on a CPU than torch.var_mean along this axis.
        mean = self.mean(values)
        return mean, self.mean((values - mean).square_())

    def mean_and_sample_deviation(self, values: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = self.mean_and_variance(values)
        return mean, (variance * self.counts / (self.counts - 1)).sqrt()


class Pack:
    """Where each batch lies among the rows."""

    def __init__(self, batches: Iterable[Lengths]) -> None:
        self.batches = list(batches)
        self.sizes = [len(batch.steps) * batch.longest for batch in self.batches]

    def split(self, rows: Tensor) -> list[tuple[Tensor, Lengths]]:
        """Each batch as a [clips, steps, ...] view of the rows."""
        return [
            (part.unflatten(0, (-1, batch.longest)), batch)
            for part, batch in zip(rows.split(self.sizes), self.batches, strict=True)
        ]

    def join(self, batches: Iterable[Tensor]) -> Tensor:
        parts = [batch.flatten(0, 1) for batch in batches]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def clips(self, rows: Tensor) -> list[Tensor]:
        """Each clip's real rows."""
        return [
            clip[:steps]
            for values, batch in self.split(rows)
            for clip, steps in zip(values, batch.steps, strict=True)
        ]


def padded(arrays: Sequence[np.ndarray], device: torch.device, multiple: int = 1) -> Tensor:
    """Stack arrays of different lengths. Rounding the length up lets oneDNN reuse its compiled kernels."""
    steps = -(-max(map(len, arrays)) // multiple) * multiple
    stacked = torch.empty(len(arrays), steps, *arrays[0].shape[1:], pin_memory=device.type == "cuda")
    for row, array in zip(stacked.numpy(), arrays, strict=True):
        row[: len(array)], row[len(array) :] = array, 0
    return stacked.to(device, non_blocking=True)


def map_packs[Result](
    compute: Callable[[Sequence[Batch]], Iterable[Result]], waves: Sequence[np.ndarray], device: torch.device
) -> list[Result]:
    """Call `compute` on the batches of each pack. Its results, one a wave, return in the waves' order."""
    pads = _pads(device)
    packs: list[list[int]] = []
    room = cost = 0
    for position in sorted(range(len(waves)), key=lambda position: -len(waves[position])):
        if not pads:
            cost = len(waves[position])
        if not packs or cost > room:
            packs.append([])
            room, cost = GPU_PACK_SAMPLES if pads else CPU_PACK_SAMPLES, len(waves[position])
        packs[-1].append(position)
        room -= cost
    results: dict[int, Result] = {}
    for positions in packs:
        members = [waves[position] for position in positions]
        results.update(
            zip(positions, compute([members] if pads else [[wave] for wave in members]), strict=True)
        )
    return [results[position] for position in range(len(waves))]


def map_in_threads[Result](
    compute: Callable[[list[np.ndarray]], list[Result]], waves: list[np.ndarray]
) -> list[Result]:
    """Share the waves among PyTorch's number of threads, so that those need not meet at each operation."""
    threads = torch.get_num_threads()
    if (count := min(threads, len(waves))) <= 1:
        return compute(waves)
    order = sorted(range(len(waves)), key=lambda position: -len(waves[position]))
    shares = [order[first::count] for first in range(count)]

    @torch.inference_mode()
    def compute_share(share: list[int]) -> list[Result]:
        # A new thread takes the process's number at its first question, which would undo its own.
        torch.get_num_threads()
        torch.set_num_threads(threads // count)
        return compute([waves[position] for position in share])

    try:
        with ThreadPoolExecutor(count) as pool:
            results = dict(zip(chain(*shares), chain(*pool.map(compute_share, shares)), strict=True))
    finally:
        torch.set_num_threads(threads)
    return [results[position] for position in range(len(waves))]


def _pads(device: torch.device) -> bool:
    return device.type != "cpu"
