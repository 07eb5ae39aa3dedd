"""The Python functions behind `evenvoice index`. For repeated searches, open a `SpeakerIndex` once."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.encoders.checkpoints import Checkpoint, locate
from evenvoice.encoders.families import family_of
from evenvoice.encoders.settings import EncoderSettings
from evenvoice.errors import UserError
from evenvoice.index import evaluation, files, updates
from evenvoice.index.clips import UNKNOWN, Clips, Entries, group
from evenvoice.index.coder import Coder, train_coder
from evenvoice.index.contents import Contents
from evenvoice.index.gallery import Voiceprints, arrange
from evenvoice.index.search import EFFORT, Mode, SpeakerIndex, check_options
from evenvoice.index.sources import Reader, Source, is_audio, paths_of, read_labels
from evenvoice.index.strangers import Strangers
from evenvoice.locations import require_on_disk
from evenvoice.store.embeddings import Embeddings
from evenvoice.store.outputs import Layout, require_writable
from evenvoice.store.tables import write_csv

__all__ = ["SpeakerIndex", "add", "build", "calibrate", "evaluate", "remove", "search"]

MOST_BITS = 1024
RAY_FROM = 2_000_000
_WIDE_BEAM, _NARROW_BEAM, _NARROW_FROM = 16, 2, 200_000
_HITS = Layout.of_csv("table of hits", lambda columns: columns == ["query", "rank", "speaker", "score"])

log = logging.getLogger(__name__)


def build(
    index: str | Path,
    clips: Source,
    train: Source | None = None,
    *,
    bits: int = 256,
    pool: bool = False,
    speaker: str | None = None,
    keep_vectors: bool = False,
    encoder: str | None = None,
    overwrite: bool = False,
    ray: bool | None = None,
    seed: int = 0,
    encoding: str | None = None,
) -> SpeakerIndex:
    """Train a code, and enrol each speaker's averaged clips. Clips without speakers make a pool.

    `encoder` names the speaker model for audio, now and in later commands.
    """
    folder = require_on_disk(Path(index).expanduser())
    if not 1 <= bits <= MOST_BITS:
        raise UserError(f"bits is {bits}. Give a number from 1 to {MOST_BITS}.")
    _refuse_speaker_in_pool(speaker, pool)
    _require_free(folder, overwrite)
    name = encoder or (EncoderSettings().speaker if is_audio(clips) else None)
    if checkpoint := locate(name, "--encoder") if name else None:
        family_of(checkpoint, "speaker")
    reader = Reader(checkpoint, _embed, encoding)
    lessons = None if train is None else reader.read(train, needed=["train"]).preferring("train")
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
    training = updates.training_sample(entries.clips if lessons is None else lessons)
    coder = train_coder(
        training.unit_vectors(),
        np.strings.decode(training.speakers, "utf-8"),
        bits=bits,
        beam=_WIDE_BEAM if len(entries) < _NARROW_FROM else _NARROW_BEAM,
        keeps_vectors=keep_vectors,
        seed=seed,
    )
    contents = Contents(
        kind="pool" if pool else "speakers",
        encoder=checkpoint,
        coder=coder,
        gallery=arrange(entries.names, _voiceprints(coder, entries, ray), bits),
        strangers=Strangers.none(),
    )
    contents = updates.with_stand_ins(contents, entries)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with files.writing(folder):
        _require_free(folder, overwrite)
        return _saved(folder, contents)


def add(
    index: str | Path,
    clips: Source,
    *,
    speaker: str | None = None,
    replace: bool = False,
    ray: bool | None = None,
    encoding: str | None = None,
) -> SpeakerIndex:
    """Enrol more speakers, or add clips to a pool. With `replace`, one already there is enrolled anew."""
    with _updating(index) as (folder, contents):
        pool = contents.kind == "pool"
        _refuse_speaker_in_pool(speaker, pool)
        reader = Reader(contents.encoder, _embed, encoding)
        entries = _entries(reader.read(clips, speaker, [_entry_split(pool)]), pool)
        prints = _voiceprints(contents.coder, entries, ray)
        return _saved(folder, updates.with_entries(contents, entries, prints, replace))


def remove(index: str | Path, names: str | Sequence[str]) -> SpeakerIndex:
    """Erase these entries' names, codes and vectors from the index's files."""
    with _updating(index) as (folder, contents):
        return _saved(folder, updates.without(contents, [names] if isinstance(names, str) else names))


def calibrate(index: str | Path, strangers: Source, *, encoding: str | None = None) -> SpeakerIndex:
    """Set the thresholds of "unknown" from clips like the queries, by people who are not enrolled."""
    with _updating(index) as (folder, contents):
        return _saved(
            folder, updates.calibrated(contents, Reader(contents.encoder, _embed, encoding).read(strangers))
        )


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
    encoding: str | None = None,
) -> pd.DataFrame:
    """The hits as `query, rank, speaker, score`, also written to the CSV file `out`.

    A query without a hit has one row: `unknown`, with no score. In a pool, `speaker` holds a clip's id.
    With `by_speaker`, a query is the mean of a speaker's clips.
    """
    opened = SpeakerIndex.open(index)
    # Mistakes are named before any audio is embedded.
    check_options(k, mode, effort)
    if false_alarms is not None:
        opened.threshold(false_alarms)
    if out is not None:
        require_writable({Path(out).expanduser(): _HITS}, paths_of(queries))
    split = "enroll" if by_speaker else "query"
    clips = Reader(opened.contents.encoder, _embed, encoding).read(queries, needed=[split]).preferring(split)
    opened.contents.coder.require_dimension(clips.matrix.shape[1], clips.source)
    if by_speaker:
        speakers = group(clips, by_speaker=True)
        names, means = speakers.names, speakers.means()
    else:
        names, means = clips.ids, clips.unit_vectors()
    hits = opened.search_means(means, k, mode, effort, false_alarms)
    rows = np.pad(hits.rows, ((0, 0), (0, 1)), constant_values=-1)
    scores = np.pad(hits.scores, ((0, 0), (0, 1)), constant_values=np.nan)
    query, rank = np.nonzero((rows >= 0) | (np.arange(rows.shape[1]) == 0))
    table = pd.DataFrame(
        {
            "query": np.strings.decode(names, "utf-8")[query],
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
    encoding: str | None = None,
) -> dict[str, float]:
    """Top-k accuracy of labelled queries; for a pool, mean average precision of their speakers.

    `truth` gives the speakers of a pool's clips, and is `queries` if left out.
    """
    opened = SpeakerIndex.open(index)
    if not len(opened):
        raise UserError(f"The index {index} is empty, so there is nothing to score.")
    reader = Reader(opened.contents.encoder, _embed, encoding)
    if opened.contents.kind == "speakers":
        if truth is not None:
            raise UserError(f"--truth is for a pool, and {index} holds speakers. Leave it out.")
        clips = reader.read(queries, needed=["query"]).preferring("query")
        return evaluation.identification(opened, clips, mode, effort)
    clips = reader.read(queries, needed=["enroll"]).preferring("enroll")
    return evaluation.pool_retrieval(
        opened, clips, read_labels(queries if truth is None else truth, encoding)
    )


def _embed(clips: pd.DataFrame, encoder: Checkpoint) -> Embeddings:
    # A search with embeddings is spared these imports.
    from evenvoice.bundles.embedding import embed_nearly_all

    return embed_nearly_all(clips, encoder)


def _entries(clips: Clips, pool: bool) -> Entries:
    return group(clips.preferring(_entry_split(pool)), by_speaker=not pool)


def _entry_split(pool: bool) -> str:
    return "query" if pool else "enroll"


def _refuse_speaker_in_pool(speaker: str | None, pool: bool) -> None:
    if pool and speaker is not None:
        raise UserError("A pool keeps clips and no speakers. Leave out --speaker, or build an index with it.")


@contextmanager
def _updating(index: str | Path) -> Iterator[tuple[Path, Contents]]:
    folder = Path(index).expanduser()
    files.read_header(folder)  # A folder that is no index gets no lock file.
    with files.writing(folder):
        yield folder, files.read_contents(folder)


def _require_free(folder: Path, overwrite: bool) -> None:
    if (folder / files.HEADER).exists():
        if not overwrite:
            raise UserError(f"{folder} is an index already. Use `index add`, or replace it with --overwrite.")
    elif folder.is_file() or files.foreign_files(folder):
        raise UserError(f"{folder} exists and is no index. Give a new or empty folder.")


def _saved(folder: Path, contents: Contents) -> SpeakerIndex:
    files.write_contents(folder, contents)
    return SpeakerIndex.open(folder)


def _voiceprints(coder: Coder, entries: Entries, ray: bool | None) -> Voiceprints:
    on_ray = len(entries) >= RAY_FROM if ray is None else ray
    return updates.voiceprints(coder, entries, _encode_on_ray if on_ray else updates.encode_here)


def _encode_on_ray(coder: Coder, entries: Entries) -> Iterable[Voiceprints]:
    # Ray takes a second to import.
    from evenvoice.runtime.ray.encode import encode_blocks

    return encode_blocks(coder, entries)
