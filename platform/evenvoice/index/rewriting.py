"""Changing a coded gallery, by writing new files for the parts that the change touches.

New entries are first encoded into batches, which are scratch files sorted by key. Each range of keys then
merges its old part with its stretch of every batch. Both steps are independent tasks of a bounded size.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from evenvoice.index.arrays import ArrayFile
from evenvoice.index.clips import Entries
from evenvoice.index.coded import CodedGallery
from evenvoice.index.coder import Coder
from evenvoice.index.names import Names
from evenvoice.index.shards import LAST_KEY, Listings, Part, Rows, Voiceprints, by_range, first_keys
from evenvoice.index.workers import Workers
from evenvoice.progress import progress, unreported
from evenvoice.threads import one_thread_if_small

SCRATCH = ".evenvoice-scratch"
"""Within the index's folder. It is deleted when the update ends."""
ENTRIES_A_BATCH = 1 << 17
_ENTRIES_A_BLOCK = 4096
_FILES_A_TASK = 4
_SAMPLED_KEYS_A_FILE = 256
_FILLING = 0.75
_PROGRESS_FROM = 100_000

type Table = type[Rows] | type[Listings]


@dataclass(frozen=True)
class Batch:
    """A scratch file of new entries. It is mapped anew for each reading, to spare the reader's memory."""

    path: Path
    count: int

    @classmethod
    def write(cls, scratch: Path, rows: Rows) -> "Batch":
        order = np.argsort(keys := rows.keys())
        rows = rows.take(order)
        arrays = keys[order], *Listings.of(keys).to_arrays(), *rows.prints, *rows.names.to_arrays()
        return cls(ArrayFile.write(scratch, "batch", arrays, lasting=False).path, len(keys))

    def keys(self, table: Table) -> np.ndarray:
        return ArrayFile(self.path, None).arrays()[table is Listings]

    def between(self, table: Table, first_key: int, last_key: int) -> Rows | Listings:
        keys, listings, codes, lengths, vectors, *names = ArrayFile(self.path, None).arrays()
        rows = np.arange(*_span(listings if table is Listings else keys, first_key, last_key))
        if table is Listings:
            return Listings(listings[rows])
        return Rows(Names(*names), Voiceprints(codes, lengths, vectors)).take(rows)


@dataclass(frozen=True)
class Rewriter:
    """Writes into the folder of an index whose lock is held. Without workers, the tasks run here."""

    folder: Path
    workers: Workers | None

    @property
    def scratch(self) -> Path:
        (self.folder / SCRATCH).mkdir(exist_ok=True)
        return self.folder / SCRATCH

    def encode(self, coder: Coder, entries: Entries) -> list[Batch]:
        tasks = (partial(_encode, coder, part, self.scratch) for part in entries.blocks(ENTRIES_A_BATCH))
        batches, done = [], 0
        with (
            _shown("Encoding entries", len(entries), len(entries)) as show,
            one_thread_if_small(len(entries)),
        ):
            for batch in self._run(tasks):
                batches.append(batch)
                show(done := done + batch.count)
        return batches

    def changed(self, gallery: CodedGallery, batches: list[Batch], removed: np.ndarray) -> CodedGallery:
        """The gallery with the batches' entries, and without the rows in `removed`."""
        removed_rows, removed_listings = _removed_places(gallery, removed)
        kept_shards, tasks = self._plan(Rows, gallery.shards, batches, removed_rows)
        kept_directory, more = self._plan(Listings, gallery.directory, batches, removed_listings)
        parts, size = {Rows.KIND: kept_shards, Listings.KIND: kept_directory}, sum(b.count for b in batches)
        with _shown("Writing shards", len(tasks + more), size) as show:
            for done, (kind, written) in enumerate(self._run(tasks + more), 1):
                parts[kind] += written
                show(done)
        return CodedGallery(gallery.whitener, *map(_in_order, parts.values()))

    def _plan(
        self, table: Table, parts: list[Part], batches: list[Batch], removed: dict[int, np.ndarray]
    ) -> tuple[list[Part], list[Callable[[], tuple[str, list[Part]]]]]:
        """The parts that stay as they are, and the tasks that replace the others."""
        starts, step = first_keys(parts) if parts else np.zeros(1, np.uint64), _sampling_step(table)
        arriving, samples = np.zeros(len(starts), np.int64), [np.empty(0, np.uint64)]
        for batch in batches:
            arriving += np.diff(np.searchsorted(keys := batch.keys(table), starts), append=len(keys))
            samples.append(keys[::step].copy())
        sample, touched = np.sort(np.concatenate(samples)), {*np.flatnonzero(arriving).tolist(), *removed}
        ends, tasks = [*starts.tolist(), LAST_KEY + 1], []
        for number in sorted(touched):
            first, end = ends[number : number + 2]
            pieces = -(-int(arriving[number]) // (_FILES_A_TASK * table.MOST))
            cuts = _cuts(table, sample[slice(*_span(sample, first, end - 1))], pieces)
            old = parts[number].file if parts else None
            merge = partial(_merge, self.folder, table, old, removed.get(number, np.empty(0, int)), batches)
            tasks += [partial(merge, low, high - 1) for low, high in pairwise([first, *cuts, end])]
        return [part for number, part in enumerate(parts) if number not in touched], list(tasks)

    def _run[Result](self, tasks: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        return self.workers.run(tasks, self.scratch) if self.workers else (task() for task in tasks)


def _encode(coder: Coder, entries: Entries, scratch: Path) -> Batch:
    prints = [coder.voiceprints(block.means()) for block in entries.blocks(_ENTRIES_A_BLOCK)]
    return Batch.write(scratch, Rows(entries.names, Voiceprints.joined(prints)))


def _merge(
    folder: Path,
    table: Table,
    old: ArrayFile | None,
    removed: np.ndarray,
    batches: list[Batch],
    first_key: int,
    last_key: int,
) -> tuple[str, list[Part]]:
    """Write the files for one range of keys."""
    sources = [] if old is None else [table.read(old)]
    items = table.joined([*sources, *(batch.between(table, first_key, last_key) for batch in batches)])  # type: ignore[list-item]
    keys = items.keys()
    is_kept = (keys >= first_key) & (keys <= last_key)
    is_kept[removed] = False
    kept, starts = np.flatnonzero(is_kept), [first_key]
    if len(kept) > table.MOST:
        starts += _cuts(table, np.sort(keys[kept]), int(np.ceil(len(kept) / (_FILLING * table.MOST))))
    if old is not None:
        old.release_memory()
    return table.KIND, [
        Part(
            starts[number], len(rows), ArrayFile.write(folder, table.KIND, items.take(kept[rows]).to_arrays())
        )
        for number, rows in by_range(np.array(starts, np.uint64), keys[kept])
    ]


def _cuts(table: Table, keys: np.ndarray, pieces: int) -> list[int]:
    """Keys that cut these sorted ones into about equal pieces.

    Each is the roundest number near its place. An entry's own key would tell of it after its erasure.
    """
    cuts, slack = set(), len(keys) // max(10 * pieces, 1)
    for piece in range(1, min(pieces, len(keys))):
        middle = piece * len(keys) // min(pieces, len(keys))
        below, above = int(keys[max(middle - slack - 1, 0)]), int(keys[middle + slack])
        if (zeros := (below ^ above).bit_length() - 1) >= table.UNCUT_BITS:
            cuts.add(above >> zeros << zeros)
    return sorted(cuts)


def _removed_places(gallery: CodedGallery, rows: np.ndarray) -> tuple[dict[int, np.ndarray], ...]:
    """Where these rows are within each shard, and within each part of the directory."""
    in_shards, in_directory, keys = {}, {}, [np.empty(0, np.uint64)]
    for number, among in by_range(gallery.first_rows, rows):
        in_shards[number] = rows[among] - gallery.first_rows[number]
        keys.append(gallery.shard(number).rows().take(in_shards[number]).keys())
        gallery.shards[number].file.release_memory()
    listings = np.sort(Listings.of(np.concatenate(keys)).values)
    for number, among in by_range(first_keys(gallery.directory), listings):
        # Two entries can have one key. It is then listed twice, and each takes one listing away.
        repeats = among - np.searchsorted(listings, listings[among])
        in_directory[number] = np.searchsorted(gallery.listings(number), listings[among]) + repeats
    return in_shards, in_directory


def _in_order(parts: Sequence[Part]) -> list[Part]:
    """An emptied part's range passes to the one before it, or at the start to the one after."""
    parts = sorted(parts, key=lambda part: part.first_key)
    return [replace(parts[0], first_key=0), *parts[1:]] if parts else []


def _span(keys: np.ndarray, first_key: int, last_key: int) -> tuple[int, int]:
    return int(keys.searchsorted(np.uint64(first_key))), int(keys.searchsorted(np.uint64(last_key), "right"))


def _sampling_step(table: Table) -> int:
    return max(table.MOST // _SAMPLED_KEYS_A_FILE, 1)


def _shown(description: str, total: int, entries: int) -> AbstractContextManager[Callable[[float], None]]:
    return progress(description, total) if entries >= _PROGRESS_FROM else nullcontext(unreported)
