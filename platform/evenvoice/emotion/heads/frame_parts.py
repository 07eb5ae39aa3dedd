"""Runs a function of frames on a batch in parts, so that its memory does not grow with the batch.

A CCC needs all the batch's predictions before any gradient, so gradients cannot be summed over small
batches. Instead a part's activations are dropped, and computed again when its gradient is due.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

MOST_BYTES = 3 << 30
"""Of the activations that are held at once, unless one clip alone needs more."""
_MOST_FRAMES = 4096
# A shorter clip begins a new part, so that little work goes into padding.
_LEAST_LENGTH_SHARE = 0.8


def in_parts(
    function: Callable[[Tensor, Tensor, list[int]], Tensor],
    clips: Sequence[np.ndarray],
    bytes_of: Callable[[int], int],
    device: torch.device,
    calls: int = 1,
) -> Tensor:
    """The function's row for each clip. It gets padded frames, their mask, and those clips' places.

    `bytes_of` estimates the activations of a clip with so many frames, and a step makes `calls` such calls.
    """
    lengths = [len(clip) for clip in clips]
    parts = list(_cut(lengths, bytes_of))
    needed = calls * sum(len(part) * bytes_of(lengths[part[0]]) for part in parts)

    def of_part(part: list[int]) -> Tensor:
        return function(*_padded([clips[place] for place in part], device), part)

    if needed > MOST_BYTES and torch.is_grad_enabled():
        rows = [checkpoint(of_part, part, use_reentrant=False, preserve_rng_state=False) for part in parts]
    else:
        rows = list(map(of_part, parts))
    return torch.cat(rows)[np.argsort(np.concatenate(parts))]


def thinned(clips: Sequence[np.ndarray], step: int) -> list[np.ndarray]:
    """One frame in `step` of each clip, from a start that torch's global generator draws."""
    starts = torch.randint(step, (len(clips),)).tolist()
    return [clip[start % len(clip) :: step] for clip, start in zip(clips, starts, strict=True)]


def moments(frames: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance over time, which is the last axis but one. The shares add up to 1 there."""
    mean = (shares * frames).sum(-2, keepdim=True)
    return mean.squeeze(-2), (shares * (frames - mean).square()).sum(-2)


def deviation(variance: Tensor) -> Tensor:
    """The root has no gradient at 0, which is the variance of a single frame."""
    return variance.clamp(min=1e-12).sqrt()


def _cut(lengths: list[int], bytes_of: Callable[[int], int]) -> Iterator[list[int]]:
    """Each part's places, with its longest clip first."""
    left = sorted(range(len(lengths)), key=lambda place: -lengths[place])
    while left:
        longest = lengths[left[0]]
        room = max(min(_MOST_FRAMES // longest, MOST_BYTES // bytes_of(longest)), 1)
        part = [place for place in left[:room] if lengths[place] >= _LEAST_LENGTH_SHARE * longest]
        yield part
        left = left[len(part) :]


def _padded(clips: list[np.ndarray], device: torch.device) -> tuple[Tensor, Tensor]:
    frames = np.zeros((len(clips), *clips[0].shape), clips[0].dtype)
    for padded, clip in zip(frames, clips, strict=True):
        padded[: len(clip)] = clip
    mask = torch.arange(len(clips[0])) < torch.tensor([len(clip) for clip in clips])[:, None]
    return torch.from_numpy(frames).to(device).float(), mask.to(device)
