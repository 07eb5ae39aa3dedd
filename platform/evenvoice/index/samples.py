"""Clips reduced to what training and thresholds need of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenvoice.index.arrays import Layout
from evenvoice.index.clips import Clips
from evenvoice.index.names import Names

TRAINING_CLIPS = 100_000
_SAME_RECORDING = 0.999
"""A cosine. Embedding a recording twice gives nearly the same vector, but not the same bits."""
_COMPARED_AT_ONCE = 256


class Samples(NamedTuple):
    """A row a clip. Names are kept as their hashes."""

    vectors: np.ndarray
    """Of unit length, in float16."""
    owners: np.ndarray
    """The entry that the clip belongs to, or would belong to if it were enrolled."""
    voices: np.ndarray
    """The clip's speaker. A clip without one is a voice of its own."""

    @classmethod
    def of(cls, clips: Clips, by_speaker: bool) -> "Samples":
        hashes = (Names.of(names).hashes() for names in (clips.owners(by_speaker), clips.voices()))
        return cls(clips.unit_vectors().astype(np.float16), *hashes)

    @classmethod
    def none(cls, dimension: int) -> "Samples":
        return cls(np.empty((0, dimension), np.float16), np.empty(0, np.uint64), np.empty(0, np.uint64))

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        """Sorted by owner, so that the order of enrolment leaves no trace."""
        whole = cls(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))
        return whole.take(np.argsort(whole.owners, kind="stable"))

    @staticmethod
    def layout(dimension: int) -> Layout:
        return [(np.float16, (None, dimension)), (np.uint64, (None,)), (np.uint64, (None,))]

    def take(self, rows: np.ndarray) -> "Samples":
        return Samples(*(column[rows] for column in self))

    def without(self, owners: Names) -> "Samples":
        return self.take(~np.isin(self.owners, owners.hashes()))

    def without_copies_of(self, vectors: np.ndarray) -> "Samples":
        """Leaves out the recordings that gave these unit vectors, under whatever name."""
        return self.take(~self._are_copies(vectors))

    def without_aliases_of(self, enrolled: "Samples") -> "Samples":
        """Leaves out each voice that has one of the enrolled recordings under another name, or under none."""
        is_alias = self._are_copies(enrolled.vectors) & ~np.isin(self.owners, enrolled.owners)
        return self.take(~np.isin(self.voices, self.voices[is_alias]))

    def evened(self) -> "Samples":
        """No voice keeps over twice the median number of clips, lest it get a codeword of its own."""
        numbers = pd.Series(self.voices).groupby(self.voices)
        return self.take((numbers.cumcount() < 2 * numbers.size().median()).to_numpy())

    def _are_copies(self, vectors: np.ndarray) -> np.ndarray:
        own, is_copy = self.vectors.astype(np.float32), np.zeros(len(self.vectors), bool)
        for first in range(0, len(vectors), _COMPARED_AT_ONCE):
            is_copy |= (own @ vectors[first : first + _COMPARED_AT_ONCE].T).max(axis=1) > _SAME_RECORDING
        return is_copy


def training_clips(clips: Clips) -> Clips:
    """Whole speakers, chosen by a hash of their names, so that the rows' order does not matter."""
    chosen = np.empty(0, np.int64)
    for first in range(0, len(clips), 10 * TRAINING_CLIPS):
        chosen = np.r_[chosen, np.arange(first, min(first + 10 * TRAINING_CLIPS, len(clips)))]
        if len(chosen) > TRAINING_CLIPS:
            hashes = Names.of(clips.take(chosen).voices()).hashes()
            chosen = chosen[np.argpartition(hashes, TRAINING_CLIPS)[:TRAINING_CLIPS]]
    return clips.take(chosen[np.argsort(clips.ids[chosen])])


def spread(count: int, most: int) -> np.ndarray:
    """At most this many of the numbers below `count`, always the same ones."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
