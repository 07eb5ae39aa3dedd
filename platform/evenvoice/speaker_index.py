"""The Python functions behind `evenvoice index`. For repeated searches, open a `SpeakerIndex` once."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evenvoice.encoders.checkpoints import Checkpoint, locate
from evenvoice.encoders.families import family_of
from evenvoice.encoders.settings import EncoderSettings
from evenvoice.errors import UserError
from evenvoice.index import evaluation, files, updates
from evenvoice.index.clips import UNKNOWN, Clips, Entries, group
from evenvoice.index.coded import CodedGallery
from evenvoice.index.coder import Recipe
from evenvoice.index.contents import Contents
from evenvoice.index.header import HEADER, Header, read_header
from evenvoice.index.rewriting import Rewriter
from evenvoice.index.search import EFFORT, Mode, Searcher
from evenvoice.index.small import SmallGallery
from evenvoice.index.sources import Reader, Source, is_audio, paths_of, read_labels
from evenvoice.index.strangers import Strangers
from evenvoice.index.workers import Workers
from evenvoice.locations import require_on_disk
from evenvoice.store.embeddings import Embeddings
from evenvoice.store.outputs import Layout, require_writable
from evenvoice.store.tables import write_csv

__all__ = ["SpeakerIndex", "add", "build", "calibrate", "evaluate", "remove", "search"]

BITS, MOST_BITS = 256, 1024
RAY_ENCODES_FROM = 2_000_000
RAY_SEARCHES_FROM = 20_000_000
_HITS = Layout.of_csv("table of hits", lambda columns: columns == ["query", "rank", "speaker", "score"])

log = logging.getLogger(__name__)


class SpeakerIndex(Searcher):
    """An index as it was when opened. Threads may share it."""

    @classmethod
    def open(cls, folder: str | Path, *, ray: bool | None = None) -> "SpeakerIndex":
        """With `ray`, or by default from 20 million entries, Ray actors search the shards.

        They start at the first search, and end when no open index needs them.
        """
        header, contents = files.read_version(_folder(folder))
        workers = _searchers(contents, ray) if isinstance(header, Header) else None
        if workers is None and isinstance(contents.gallery, CodedGallery):
            contents.gallery.check()
        return cls(contents, workers)


def build(
    index: str | Path,
    clips: Source,
    train: Source | None = None,
    *,
    bits: int | None = None,
    pool: bool = False,
    speaker: str | None = None,
    keep_vectors: bool = False,
    encoder: str | None = None,
    overwrite: bool = False,
    ray: bool | None = None,
    seed: int = 0,
    encoding: str | None = None,
    **cutting: Any,
) -> SpeakerIndex:
    """Enrol each speaker's averaged clips. Clips without speakers make a pool.

    A small index keeps whole vectors until it has 4,096 entries, unless it gets both `bits` and clips to
    train on. `encoder` names the speaker model for audio, now and in later commands.
    `cutting` cuts recordings into turns first, as in `prediction.predict`. So it does in `add` and `search`.
    """
    folder = _folder(index)
    if bits is not None and not 1 <= bits <= MOST_BITS:
        raise UserError(f"bits is {bits}. Give a number from 1 to {MOST_BITS}.")
    _refuse_speaker_in_pool(speaker, pool)
    _require_free(folder, overwrite)
    name = encoder or (EncoderSettings().speaker if is_audio(clips) else None)
    if checkpoint := locate(name, "--encoder") if name else None:
        family_of(checkpoint, "speaker")
    reader = _reader(checkpoint, clips, encoding, cutting, speaker)
    lessons = None
    if train is not None:
        lessons = Reader(checkpoint, _embed, encoding).read(train, needed=["train"]).preferring("train")
    given = reader.read(clips, speaker, [_entry_split(pool), *(["train"] if train is None else [])])
    if not pool and (pool := not (given.speakers != b"").any()):
        log.warning(
            "%s names no speakers, so each clip is an entry. To enrol speakers, give --speaker, or a "
            "manifest such as `evenvoice import folder` writes.",
            given.source,
        )
    entries = _entries(given, pool)
    if lessons is None and len(entries.clips) < len(given) and given.has("train"):
        lessons = given.preferring("train")
    training = None if lessons is None else updates.training_samples(lessons, entries, bool(bits))
    empty = Contents(
        kind="pool" if pool else "speakers",
        encoder=checkpoint,
        recipe=Recipe(bits or BITS, seed, keep_vectors, learns_from_entries=training is None),
        gallery=SmallGallery.empty(given.matrix.shape[1], training),
        strangers=Strangers.none(),
    )
    with _created(folder), files.writing(folder):
        _require_free(folder, overwrite)
        rewriter = _rewriter(folder, empty, entries, ray)
        contents = updates.with_entries(empty, entries, rewriter, coded=bool(bits and training))
        files.write_contents(folder, contents)
    return _opened(contents, ray)


def add(
    index: str | Path,
    clips: Source,
    *,
    speaker: str | None = None,
    replace: bool = False,
    ray: bool | None = None,
    encoding: str | None = None,
    **cutting: Any,
) -> SpeakerIndex:
    """Enrol more speakers, or add clips to a pool. With `replace`, one already there is enrolled anew."""

    def grown(folder: Path, contents: Contents) -> Contents:
        pool = contents.kind == "pool"
        _refuse_speaker_in_pool(speaker, pool)
        reader = _reader(contents.encoder, clips, encoding, cutting, speaker)
        entries = _entries(reader.read(clips, speaker, [_entry_split(pool)]), pool)
        return updates.with_entries(contents, entries, _rewriter(folder, contents, entries, ray), replace)

    return _updated(index, grown, ray)


def remove(index: str | Path, names: str | Sequence[str]) -> SpeakerIndex:
    """Erase these entries' names, codes and vectors from the index's files."""
    unwanted = [names] if isinstance(names, str) else names
    return _updated(
        index, lambda folder, contents: updates.without(contents, unwanted, Rewriter(folder, None))
    )


def calibrate(
    index: str | Path, strangers: Source, *, ray: bool | None = None, encoding: str | None = None
) -> SpeakerIndex:
    """Set the thresholds of "unknown" from clips like the queries, by people who are not enrolled."""

    def calibrated(_: Path, contents: Contents) -> Contents:
        clips = Reader(contents.encoder, _embed, encoding).read(strangers)
        return updates.calibrated(contents, clips, _searchers(contents, ray))

    return _updated(index, calibrated, ray)


def search(
    index: str | Path,
    queries: Source,
    k: int = 5,
    out: str | Path | None = None,
    *,
    mode: Mode = "auto",
    effort: float = EFFORT,
    false_alarms: float | None = None,
    by_speaker: bool = False,
    ray: bool | None = None,
    encoding: str | None = None,
    **cutting: Any,
) -> pd.DataFrame:
    """The hits as `query, rank, speaker, score`, also written to the CSV file `out`.

    A query without a hit has one row: `unknown`, with no score. In a pool, `speaker` holds a clip's id.
    With `by_speaker`, a query is the mean of a speaker's clips.
    """
    opened = SpeakerIndex.open(index, ray=ray)
    # Mistakes are named before any audio is embedded.
    opened.check_options(k, mode, effort)
    if false_alarms is not None:
        if by_speaker:
            raise UserError(
                "--false-alarms holds for single clips, and a stranger's mean would pass its threshold far "
                "more often. Leave out --by-speaker or --false-alarms."
            )
        opened.threshold(false_alarms)
    if out is not None:
        require_writable({Path(out).expanduser(): _HITS}, paths_of(queries))
    split = "enroll" if by_speaker else "query"
    reader = _reader(opened.contents.encoder, queries, encoding, cutting)
    clips = reader.read(queries, needed=[split]).preferring(split)
    opened.contents.gallery.whitener.require_dimension(clips.matrix.shape[1], clips.source)
    if by_speaker:
        speakers = group(clips, by_speaker=True)
        names, means = speakers.names.as_text(), speakers.means()
    else:
        names, means = np.strings.decode(clips.ids, "utf-8"), clips.unit_vectors()
    hits = opened.search_means(means, k, mode, effort, false_alarms)
    rows = np.pad(hits.rows, ((0, 0), (0, 1)), constant_values=-1)
    scores = np.pad(hits.scores, ((0, 0), (0, 1)), constant_values=np.nan)
    query, rank = np.nonzero((rows >= 0) | (np.arange(rows.shape[1]) == 0))
    table = pd.DataFrame(
        {
            "query": names[query],
            "rank": rank + 1,
            "speaker": np.where(rows[query, rank] < 0, UNKNOWN, opened.names(rows[query, rank])),
            "score": scores[query, rank],
        }
    )
    if out is not None:
        write_csv(table, Path(out).expanduser())
    return table


def evaluate(
    index: str | Path,
    queries: Source,
    truth: Source | None = None,
    *,
    mode: Mode = "auto",
    effort: float = EFFORT,
    ray: bool | None = None,
    encoding: str | None = None,
) -> dict[str, float]:
    """Top-k accuracy of labelled queries; for a pool, mean average precision of their speakers.

    `truth` gives the speakers of a pool's clips, and is `queries` if left out.
    """
    opened = SpeakerIndex.open(index, ray=ray)
    if not len(opened):
        raise UserError(f"The index {index} is empty, so there is nothing to score.")
    reader = Reader(opened.contents.encoder, _embed, encoding)
    if opened.contents.kind == "speakers":
        if truth is not None:
            raise UserError(f"--truth is for a pool, and {index} holds speakers. Leave it out.")
        clips = reader.read(queries, needed=["query"]).preferring("query")
        return evaluation.identification(opened, clips, mode, effort)
    clips = reader.read(queries, needed=["enroll"]).preferring("enroll")
    labels = read_labels(queries if truth is None else truth, encoding)
    return evaluation.pool_retrieval(opened, clips, labels, may_be_partial=truth is not None)


def _reader(
    encoder: Checkpoint | None,
    source: Source,
    encoding: str | None,
    cutting: dict[str, Any],
    speaker: str | None = None,
) -> Reader:
    if any(cutting.values()):
        from evenvoice.bundles.turns import Cutting

        if Cutting(**cutting).gives_speakers and speaker:
            raise UserError(
                f"--speaker would enrol everyone in the recording as {speaker}. Leave it out, and name the "
                "speakers in an RTTM file. For a recording of one person, cut with --at-pauses."
            )
        if not is_audio(source):
            raise UserError("Embeddings cannot be cut into turns. Give audio, or leave out the cutting.")
    return Reader(encoder, partial(_embed, encoding=encoding, **cutting), encoding)


def _embed(clips: pd.DataFrame, encoder: Checkpoint, **options: Any) -> Embeddings:
    # A search with embeddings is spared these imports.
    from evenvoice.bundles.embedding import embed_nearly_all

    return embed_nearly_all(clips, encoder, **options)


def _entries(clips: Clips, pool: bool) -> Entries:
    return group(clips.preferring(_entry_split(pool)), by_speaker=not pool)


def _entry_split(pool: bool) -> str:
    return "query" if pool else "enroll"


def _refuse_speaker_in_pool(speaker: str | None, pool: bool) -> None:
    if pool and speaker is not None:
        raise UserError("A pool keeps clips and no speakers. Leave out --speaker, or build an index with it.")


def _folder(index: str | Path) -> Path:
    """Absolute, since workers have other working directories."""
    return require_on_disk(Path(index).expanduser()).absolute()


@contextmanager
def _created(folder: Path) -> Iterator[None]:
    """A build that fails takes away the folder that it made."""
    is_new = not folder.exists()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new and not (folder / HEADER).exists():
            with suppress(OSError):
                (folder / files.LOCK).unlink(missing_ok=True)
                folder.rmdir()


def _updated(
    index: str | Path, change: Callable[[Path, Contents], Contents], ray: bool | None = None
) -> SpeakerIndex:
    read_header(folder := _folder(index))  # A folder that is no index gets no lock file.
    with files.writing(folder):
        earlier = files.version_to_update(folder)
        files.write_contents(folder, contents := change(folder, earlier.contents), earlier)
    return _opened(contents, ray)


def _require_free(folder: Path, overwrite: bool) -> None:
    if (folder / HEADER).exists():
        if not overwrite:
            raise UserError(f"{folder} is an index already. Use `index add`, or replace it with --overwrite.")
    elif folder.is_file() or files.foreign_files(folder):
        raise UserError(f"{folder} exists and is no index. Give a new or empty folder.")


def _opened(contents: Contents, ray: bool | None) -> SpeakerIndex:
    """What an update returns. Encoding on Ray is no reason to search there."""
    return SpeakerIndex(contents, None if ray is False else _searchers(contents, None))


def _rewriter(folder: Path, contents: Contents, entries: Entries, ray: bool | None) -> Rewriter:
    if ray is None:
        # A large addition to a large index is followed by a search, for its stand-ins.
        is_searched = len(contents.gallery) >= RAY_SEARCHES_FROM and updates.takes_stand_ins(
            contents, entries
        )
        ray = len(entries) >= RAY_ENCODES_FROM or is_searched
    return Rewriter(folder, _ray_workers() if ray else None)


def _searchers(contents: Contents, ray: bool | None) -> Workers | None:
    on_ray = len(contents.gallery) >= RAY_SEARCHES_FROM if ray is None else ray
    return _ray_workers() if on_ray and isinstance(contents.gallery, CodedGallery) else None


def _ray_workers() -> Workers:
    # Ray takes a second to import.
    from evenvoice.runtime.ray.index_workers import shared_workers

    return shared_workers()
