"""Which clips form each batch. All of an epoch's batches have one size, so none is too small for a CCC."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from evenvoice.emotion.copies import Copies
from evenvoice.emotion.space import EmotionTrial
from evenvoice.emotion.variants import variant_named
from evenvoice.metrics.discrimination import NO_GROUP, Groups


class Sampler:
    """Plain batches, or after the first epoch batches that start with equal runs from several groups.

    Clips in no group follow the runs, at their share of the corpus. They count for the CCC alone.
    """

    def __init__(self, trial: EmotionTrial, clips: int, groups: Groups | None) -> None:
        self._seed = (zlib.crc32(trial.variant.encode()), trial.seed)
        self._clips = clips
        self._size = min(trial.batch_size, clips)
        self.steps = max(math.ceil(clips / self._size), trial.min_epoch_steps)
        self.runs = self.run_length = 0
        self.codes = np.zeros(clips, np.int64)
        if groups is not None:
            self.codes = groups.codes
            if variant_named(trial.variant).shuffles_groups:
                self.codes = np.random.default_rng(self._seed).permutation(self.codes)
            self._loose, *self._members = np.split(
                np.argsort(self.codes, kind="stable"),
                np.cumsum([np.count_nonzero(groups.codes == NO_GROUP), *groups.sizes[:-1]]),
            )
            self._shares = groups.sizes / groups.sizes.sum()
            self.runs = min(trial.groups_per_batch, len(groups), self._size // 2)
            self.run_length = max(2, self._size * int(groups.sizes.sum()) // clips // self.runs)

    def run_groups(self, batches: np.ndarray) -> np.ndarray:
        """Steps × runs: the group of each run. It means nothing in a plain batch."""
        return self.codes[batches[:, np.arange(self.runs) * self.run_length]].clip(0)

    def is_grouped(self, epoch: int) -> bool:
        return self.runs > 0 and epoch > 0

    def pair_count(self, copies: Copies) -> int:
        """How many of these pairs a batch holds."""
        return min(math.ceil(self._size / copies.clips_a_pair), len(copies.pairs))

    def pairs(self, kinds: Sequence[Copies], epoch: int) -> np.ndarray:
        """Steps × places in the features: clips that have a copy of each kind, and then those copies."""
        random = np.random.default_rng([*self._seed, epoch, 1])
        dealt = [_deal(random, np.arange(len(own.pairs)), self.steps, self.pair_count(own)) for own in kinds]
        sides = [own.pairs[at, side] for side in (0, 1) for own, at in zip(kinds, dealt, strict=True)]
        return np.hstack([np.empty((self.steps, 0), np.int64), *sides])

    def batches(self, epoch: int) -> np.ndarray:
        """Steps × clips, as places in the training split. Epochs count from 0."""
        random = np.random.default_rng([*self._seed, epoch])
        if not self.is_grouped(epoch):
            return _deal(random, np.arange(self._clips), self.steps, self._size)
        drawn = np.stack(
            [
                random.choice(len(self._members), self.runs, replace=False, p=self._shares)
                for _ in range(self.steps)
            ]
        )
        runs = np.empty((self.steps, self.runs, self.run_length), np.int64)
        for group, count in zip(*np.unique(drawn, return_counts=True), strict=True):
            runs[drawn == group] = _deal(random, self._members[group], count, self.run_length)
        loose_each = math.ceil(self._size * len(self._loose) / self._clips)
        return np.hstack([runs.reshape(self.steps, -1), _deal(random, self._loose, self.steps, loose_each)])


def _deal(random: np.random.Generator, clips: np.ndarray, hands: int, size: int) -> np.ndarray:
    """No clip comes twice until all have come once."""
    return np.resize(random.permutation(clips), (hands, size))
