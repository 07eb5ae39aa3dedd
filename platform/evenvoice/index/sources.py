"""What the index's commands read: embeddings, or audio that goes through a speaker encoder."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.corpora.inputs import MANIFEST_SUFFIXES, gather_clips
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.errors import UserError
from evenvoice.index.clips import UNKNOWN, Clips, clips_of, read_clips
from evenvoice.index.pinning import unchanged
from evenvoice.locations import Locations, all_located, is_on_disk
from evenvoice.store.embeddings import Embeddings, holds_embeddings

type Source = Embeddings | Locations
"""Embeddings or one file of them; or audio files, folders, manifests and DataFrames of clips."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reader:
    encoder: Checkpoint | None
    embed: Callable[[pd.DataFrame, Checkpoint], Embeddings]
    encoding: str | None = None
    """That of manifests which are not UTF-8."""

    def read(self, source: Source, speaker: str | None = None, needed: Sequence[str] = ()) -> Clips:
        """`speaker` says that all the clips are by this one.

        If a manifest has the first of the `needed` splits, the clips of other splits are not embedded.
        """
        if speaker is not None and speaker.strip().lower() in ("", UNKNOWN):
            raise UserError(f"{speaker!r} cannot be a speaker's name. Give another.")
        clips = self._embed(paths_of(source), needed) if is_audio(source) else _read_embedded(source)
        return clips.by(speaker) if speaker else clips

    def _embed(self, paths: list[Path], needed: Sequence[str]) -> Clips:
        listing, name = gather_clips(paths, self.encoding), str(paths[0])
        checkpoint = self._unchanged_encoder(name)
        return clips_of(self.embed(_within(listing, needed, name), checkpoint), name)

    def _unchanged_encoder(self, source: str) -> Checkpoint:
        if self.encoder is None:
            raise UserError(
                f"{source} is taken for audio, but the index records no speaker encoder. Give embeddings "
                "(.npz, .parquet, .ark or .scp), or build the index with --encoder."
            )
        return unchanged(self.encoder)


def read_labels(source: Source, encoding: str | None = None) -> Clips:
    """For the ids and speakers alone, so audio is not embedded, and its vectors mean nothing."""
    if not is_audio(source):
        return _read_embedded(source)
    listing = gather_clips(paths := paths_of(source), encoding).reindex(columns=["id", "speaker"])
    blanks = np.ones((len(listing), 1))
    return clips_of(
        Embeddings(listing["id"].to_numpy(), blanks, listing["speaker"].to_numpy()), str(paths[0])
    )


def is_audio(source: Source) -> bool:
    paths = paths_of(source)
    if missing := [path for path in paths if is_on_disk(path) and not path.exists()]:
        raise UserError(f"There is no file or folder {missing[0]}. Name embeddings, audio or a manifest.")
    files = [path for path in paths if _is_embedded(path)]
    if files and len(paths) > 1:
        raise UserError(
            f"{files[0]} cannot be given with other files. Give one file of embeddings at a time."
        )
    return not files and not isinstance(source, Embeddings)


def paths_of(source: Source) -> list[Path]:
    return [] if isinstance(source, Embeddings) else all_located(source)


def _is_embedded(path: Path) -> bool:
    # A Parquet table that is not on a disk can only be a manifest.
    may_be = is_on_disk(path) or path.suffix.lower() not in MANIFEST_SUFFIXES
    return may_be and (path.suffix == ".npy" or holds_embeddings(path))


def _read_embedded(source: Source) -> Clips:
    return clips_of(source) if isinstance(source, Embeddings) else read_clips(paths_of(source)[0])


def _within(listing: pd.DataFrame, splits: Sequence[str], source: str) -> pd.DataFrame:
    if not splits or not {"speaker", "split"} <= {*listing} or not listing["split"].eq(splits[0]).any():
        return listing
    chosen = listing[listing["split"].isin(splits)]
    if len(chosen) < len(listing):
        log.warning(
            "%s: embedding the %d of %d clips in `%s`.",
            source,
            len(chosen),
            len(listing),
            "` or `".join(splits),
        )
    return chosen
