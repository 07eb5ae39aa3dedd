"""Clips to enrol or to search with, and their grouping into entries."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.corpora.spellings import split_names
from evenvoice.errors import UserError
from evenvoice.index.mapped import MappedArray, map_arrays
from evenvoice.index.names import Names
from evenvoice.store.embeddings import Embeddings, as_text, read_embeddings
from evenvoice.store.vectors import unit_embeddings

UNKNOWN = "unknown"
"""The answer to a query without a hit. As in a manifest, it is no speaker's name."""
MAPPED_FROM_BYTES = 1 << 27
_TEXT_ROWS = 1 << 18

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Clips:
    """Text is kept in UTF-8, at a quarter of the memory. Empty text stands for an unknown value."""

    source: str
    matrix: np.ndarray | MappedArray
    rows: np.ndarray
    """Each clip's row in `matrix`."""
    ids: np.ndarray
    speakers: np.ndarray
    splits: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, clips: np.ndarray) -> "Clips":
        columns = {name: getattr(self, name)[clips] for name in ("rows", "ids", "speakers", "splits")}
        return replace(self, **columns)

    def by(self, speaker: str) -> "Clips":
        return replace(self, speakers=np.full(len(self), speaker.encode()))

    def has(self, split: str) -> bool:
        return split.encode() in self.splits

    def voices(self) -> np.ndarray:
        """Each clip's speaker. A clip without one is a voice of its own."""
        return np.where(self.speakers == b"", self.ids, self.speakers)

    def owners(self, by_speaker: bool) -> np.ndarray:
        """The name of the entry that each clip belongs to, or would."""
        return self.speakers if by_speaker else self.ids

    def preferring(self, split: str) -> "Clips":
        """The clips of this split, or all if it has none."""
        chosen = self.splits == split.encode()
        if chosen.all() or not chosen.any():
            return self
        log.warning("%s: using the %d of %d clips in `%s`.", self.source, chosen.sum(), len(self), split)
        return self.take(chosen)

    def unit_vectors(self) -> np.ndarray:
        try:
            return unit_embeddings(
                self.matrix[self.rows], lambda at: f"{self.rows[at]} (id {self.ids[at].decode()!r})"
            )
        except UserError as error:
            raise UserError(f"{self.source}: {error}") from error


@dataclass(frozen=True, eq=False)
class Entries:
    """Clips grouped under sorted names."""

    clips: Clips
    by_speaker: bool
    order: np.ndarray
    """The clips, one entry's after another."""
    starts: np.ndarray
    """Where each entry begins in `order`, and then the number of clips."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def names(self) -> Names:
        return Names.of(self.clips.owners(self.by_speaker)[self.order[self.starts[:-1]]])

    def means(self) -> np.ndarray:
        """Each entry's mean of its clips' unit embeddings."""
        vectors = self.clips.take(self.order).unit_vectors()
        if len(vectors) == len(self):
            return vectors
        return np.add.reduceat(vectors, self.starts[:-1]) / np.diff(self.starts)[:, None].astype(np.float32)

    def blocks(self, size: int) -> Iterator["Entries"]:
        """Parts of this many entries, which hold only their own clips."""
        for first in range(0, len(self), size):
            starts = self.starts[first : first + size + 1]
            clips = self.clips.take(self.order[starts[0] : starts[-1]])
            numbers = _numbers(len(clips))
            if isinstance(clips.matrix, np.ndarray):
                clips = replace(clips, matrix=clips.matrix[clips.rows], rows=numbers)
            yield Entries(clips, self.by_speaker, numbers, starts - starts[0])


def group(clips: Clips, by_speaker: bool) -> Entries:
    """An entry a speaker, or else an entry a clip."""
    if by_speaker and len(nameless := clips.ids[clips.speakers == b""]):
        raise UserError(
            f"{clips.source}: the clip {nameless[0].decode()!r} has no speaker. "
            "Name every clip's speaker in a manifest. To enrol one person, give --speaker NAME, and to index "
            "the clips singly, `index build --pool`."
        )
    names, is_start = clips.owners(by_speaker), np.ones(len(clips) + 1, bool)
    order = np.argsort(names, kind="stable").astype(clips.rows.dtype)
    for first in range(0, len(order), _TEXT_ROWS):
        part = names[order[first : first + _TEXT_ROWS + 1]]
        is_start[first + 1 : first + len(part)] = part[1:] != part[:-1]
    if not by_speaker and not is_start.all():
        repeated = names[order[is_start.argmin()]].decode()
        raise UserError(f"{clips.source}: the id {repeated!r} repeats. Give every clip its own.")
    return Entries(clips, by_speaker, order, _numbers(len(is_start))[is_start])


def _numbers(count: int) -> np.ndarray:
    """32 bits where they suffice, since a large build holds several of these for every clip."""
    return np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)


def clips_of(embeddings: Embeddings, source: str = "The embeddings") -> Clips:
    if not len(embeddings):
        raise UserError(f"{source} have no rows.")
    return _clips(source, embeddings.vectors, embeddings.ids, embeddings.speakers, embeddings.splits)


def read_clips(path: Path) -> Clips:
    """A large uncompressed .npz file stays on disk, and its vectors are checked as they are read."""
    arrays = map_arrays(path) if path.suffix == ".npz" and path.stat().st_size >= MAPPED_FROM_BYTES else {}
    matrix, columns = arrays.get("embeddings"), [arrays.get(name) for name in ("ids", "speakers", "splits")]
    shapes = {column.shape for column in columns if column is not None}
    if matrix and columns[0] and len(matrix.shape) == 2 and shapes == {matrix.shape[:1]}:
        clips = _clips(str(path), matrix, *columns)
        if (clips.ids != b"").all():
            return clips
    return clips_of(read_embeddings(path), str(path))


def _clips(source: str, matrix: np.ndarray | MappedArray, *columns: np.ndarray | MappedArray | None) -> Clips:
    blank = np.zeros(len(matrix), "S1")
    ids, speakers, splits = (blank if text is None else _utf8(text) for text in columns)
    speakers[np.isin(speakers, [case(UNKNOWN).encode() for case in (str.lower, str.title, str.upper)])] = b""
    spellings = np.unique(splits)
    splits = _utf8(split_names(pd.Series(as_text(spellings))).to_numpy())[np.searchsorted(spellings, splits)]
    return Clips(source, matrix, _numbers(len(matrix)), ids, speakers, splits)


def _utf8(column: np.ndarray | MappedArray) -> np.ndarray:
    parts = []
    for start in range(0, len(column), _TEXT_ROWS):
        text = as_text(column[start : start + _TEXT_ROWS])
        try:
            parts.append(text.astype(f"S{max(np.strings.str_len(text).max(), 1)}"))
        except UnicodeEncodeError:
            parts.append(np.strings.encode(text, "utf-8", "backslashreplace"))
    return np.concatenate(parts)
