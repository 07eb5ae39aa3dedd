"""Cuts emotion packs to the size that ends a sweep soonest on a given number of workers."""

import heapq
import math
from collections.abc import Sequence
from typing import TypeVar

Trial = TypeVar("Trial")

# What a pack costs before its first model, in models: reading frames, drawing dropout, launching kernels.
_OVERHEAD = 0.7
# A pack's memory grows with its size, while its gain from sharing levels off.
_LARGEST = 10


def balance(packs: Sequence[Sequence[Trial]], workers: int) -> list[list[Trial]]:
    """The packs' trials in near-equal parts, largest first."""
    cuts = (_cut(packs, size) for size in range(_LARGEST, 0, -1))
    return min(cuts, key=lambda parts: _finish_time(parts, workers))


def _cut(packs: Sequence[Sequence[Trial]], size: int) -> list[list[Trial]]:
    counts = [math.ceil(len(pack) / size) for pack in packs]
    parts = [
        list(pack[part::count]) for pack, count in zip(packs, counts, strict=True) for part in range(count)
    ]
    return sorted(parts, key=len, reverse=True)


def _finish_time(parts: Sequence[Sequence[Trial]], workers: int) -> float:
    free_at = [0.0] * workers
    for part in parts:
        heapq.heapreplace(free_at, free_at[0] + _OVERHEAD + len(part))
    return max(free_at)
