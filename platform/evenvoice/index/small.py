"""A gallery that is too small to need a code. It keeps its vectors, and is searched exactly.

It also keeps what it learns from, and learns again when that changes. It is therefore always what a fresh
build would be, and nothing of a removed voice stays behind.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evenvoice.index.arrays import Layout
from evenvoice.index.clips import Entries
from evenvoice.index.coder import Whitener, fit_whitener
from evenvoice.index.names import Names
from evenvoice.index.samples import Samples
from evenvoice.index.shard_set import Hits

CLIPS_AN_ENTRY = 16
"""At most this many of an entry's clips are kept. Its mean is that of them all."""
_ENTRIES_A_BLOCK = 256


@dataclass(frozen=True, eq=False)
class SmallGallery:
    whitener: Whitener
    training: Samples | None
    """Clips of other speakers. Without them, the whitener is fitted to the entries' own clips."""
    entry_names: Names
    """Sorted."""
    means: np.ndarray
    clips: Samples
    """To learn how one speaker's clips differ, and to stand in for strangers."""
    calibration: Samples
    """The strangers that the user gave, so that they can be scored again after an update."""

    @classmethod
    def empty(cls, dimension: int, training: Samples | None) -> "SmallGallery":
        none, means = Samples.none(dimension), np.empty((0, dimension), np.float32)
        return cls(fit_whitener(none), None, Names.of([]), means, none, none).trained_on(training)

    @classmethod
    def of(cls, whitener: Whitener, training: Samples | None, arrays: list[np.ndarray]) -> "SmallGallery":
        clips, calibration = Samples(*arrays[3:6]), Samples(*arrays[6:])
        return cls(whitener, training, Names(*arrays[:2]), arrays[2], clips, calibration)

    @staticmethod
    def layout(count: int, dimension: int) -> Layout:
        samples = Samples.layout(dimension)
        return [*Names.layout(count), (np.float32, (count, dimension)), *samples, *samples]

    def to_arrays(self) -> list[np.ndarray]:
        return [*self.entry_names.to_arrays(), self.means, *self.clips, *self.calibration]

    def __len__(self) -> int:
        return len(self.means)

    def names(self, rows: np.ndarray) -> Names:
        return self.entry_names.take(rows)

    def rows_of(self, names: Names) -> np.ndarray:
        return names.places_in(self.entry_names)

    def scored_vectors(self) -> Iterator[np.ndarray]:
        yield self._whitened

    def search(self, queries: np.ndarray, k: int) -> Hits:
        scores = queries @ self._whitened.T
        rows = np.sort(np.argpartition(scores, -k, axis=1)[:, -k:])
        rows = np.take_along_axis(rows, np.argsort(-np.take_along_axis(scores, rows, 1), kind="stable"), 1)
        return Hits(rows, np.take_along_axis(scores, rows, axis=1))

    def without(self, rows: np.ndarray) -> "SmallGallery":
        """Call `refitted` or `with_entries` next."""
        kept = np.setdiff1d(np.arange(len(self)), rows)
        clips = self.clips.without(self.names(rows))
        return replace(self, entry_names=self.names(kept), means=self.means[kept], clips=clips)

    def with_entries(self, entries: Entries) -> "SmallGallery":
        names = Names.joined([self.entry_names, entries.names])
        means = np.concatenate([self.means, *(block.means() for block in entries.blocks(_ENTRIES_A_BLOCK))])
        order, clips = names.order(), Samples.joined([self.clips, _kept_clips(entries)])
        return replace(self, entry_names=names.take(order), means=means[order], clips=clips).refitted()

    def trained_on(self, samples: Samples | None) -> "SmallGallery":
        if samples is None:
            return replace(self, training=None).refitted()
        return replace(self, whitener=fit_whitener(samples), training=samples)

    def refitted(self) -> "SmallGallery":
        return self if self.training else replace(self, whitener=fit_whitener(self.clips))

    @cached_property
    def _whitened(self) -> np.ndarray:
        return self.whitener.queries(self.means)


def _kept_clips(entries: Entries) -> Samples:
    """Chosen by a hash of their ids. The first by name would often be takes of one session."""
    clips, owners = entries.clips.take(entries.order), np.arange(len(entries)).repeat(np.diff(entries.starts))
    order = np.lexsort((Names.of(clips.ids).hashes(), owners))
    is_kept = np.arange(len(clips)) - entries.starts[owners] < CLIPS_AN_ENTRY
    return Samples.of(clips.take(order[is_kept]), entries.by_speaker)
