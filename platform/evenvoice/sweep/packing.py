"""Cuts emotion packs to the size that ends a sweep soonest on a given number of workers."""

import heapq
import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

Trial = TypeVar("Trial")

# What a pack costs before its first model, in models: reading frames, drawing dropout, launching kernels.
_OVERHEAD = 0.7
# A pack's memory grows with its size, while its gain from sharing levels off.
_LARGEST = 10


def balance(packs: Sequence[Sequence[Trial]], workers: int) -> list[list[Trial]]:
    """The packs' trials in parts, largest first. Halving the largest evens out the work, at a price."""
    cuts = [_largest_first(part for pack in packs for part in _cut(pack, math.ceil(len(pack) / _LARGEST)))]
    while len(cuts) <= 4 * workers and cuts[-1] and len(cuts[-1][0]) > 1:
        largest, *others = cuts[-1]
        cuts.append(_largest_first([*others, *_cut(largest, 2)]))
    return min(cuts, key=lambda parts: _finish_time(parts, workers))


def _cut(pack: Sequence[Trial], parts: int) -> list[list[Trial]]:
    return [list(pack[part::parts]) for part in range(parts)]


def _largest_first(parts: Iterable[list[Trial]]) -> list[list[Trial]]:
    return sorted(parts, key=len, reverse=True)


def _finish_time(parts: Sequence[Sequence[Trial]], workers: int) -> float:
    free_at = [0.0] * workers
    for part in parts:
        heapq.heapreplace(free_at, free_at[0] + _OVERHEAD + len(part))
    return max(free_at)
