"""A sweep's clips: checked before extraction, and read back from the store after it."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from evenvoice.corpora.manifest import DISJOINT_SPLITS, TARGETS, read_manifest
from evenvoice.emotion.data import targets_of
from evenvoice.encoders.settings import FRAME_STATISTICS
from evenvoice.errors import UserError
from evenvoice.store.embeddings import Embeddings, read_embeddings
from evenvoice.store.tables import write_csv
from evenvoice.sweep import checks, held_out
from evenvoice.sweep.extraction import Extraction, plan_extraction, with_keys
from evenvoice.sweep.space import DataSettings, Space

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """The content of data.manifest and data.speaker_embeddings, which all folds share."""

    clips: pd.DataFrame | None
    embeddings: Embeddings | None

    @classmethod
    def read(cls, data: DataSettings) -> Self:
        return cls(
            read_manifest(data.manifest) if data.manifest else None,
            read_embeddings(data.speaker_embeddings) if data.speaker_embeddings else None,
        )


@dataclass(frozen=True, kw_only=True)
class Corpus:
    clips: pd.DataFrame
    """The manifest with its keys, or without one the rows of the file of embeddings."""
    extraction: Extraction
    notes: list[str]
    given_embeddings: Embeddings | None = None
    uses_frame_statistics: bool = False

    @property
    def has_embeddings(self) -> bool:
        return (
            self.given_embeddings is not None
            or self.uses_frame_statistics
            or bool(self.extraction.embeddings)
        )

    def embeddings(self, clips: pd.DataFrame) -> Embeddings | None:
        """The speaker embeddings of these clips, with the manifest's speakers and splits."""
        given, extraction = self.given_embeddings, self.extraction
        if given is not None:
            vectors = given.vectors[pd.Index(given.ids).get_indexer(clips["id"])]
        elif table := extraction.statistics if self.uses_frame_statistics else extraction.embeddings:
            vectors = np.stack([clip[0] for clip in table.read(clips["_key"].tolist())])
        else:
            return None
        return with_vectors(clips, vectors)

    def usable_clips(self, max_bad_share: float, listing: Path) -> pd.DataFrame:
        """The clips that have features. The others go into `listing`, each with its reason."""
        problems = self.extraction.problems(self.clips)
        bad = _listed(self.clips, problems)
        listing.unlink(missing_ok=True)
        if len(bad):
            write_csv(bad, listing)
            _refuse_too_many(bad, len(self.clips), max_bad_share, f" {listing} lists them.")
            log.warning(
                "%d of %d clips are left out. %s gives the reasons.", len(bad), len(self.clips), listing
            )
        return self.clips[problems == ""].reset_index(drop=True)


def open_corpus(
    space: Space, inputs: Inputs | None = None, for_sweep: bool = True, remember: bool = True
) -> Corpus:
    """Check the data, and plan the extraction of all the encoders or, for a sweep, of those that it uses."""
    data, store = space.data, space.store.path
    inputs = inputs or Inputs.read(data)
    given = inputs.embeddings
    if inputs.clips is not None:
        clips = checks.with_own_names_free(_held_out(inputs.clips, data))
    else:
        assert given is not None
        given = checks.with_known_splits(given, data.speaker_embeddings)
        columns = {"id": given.ids, "speaker": given.speakers, "split": given.splits}
        clips = pd.DataFrame(columns, dtype="str").replace("", None).dropna(axis="columns", how="all")
    if given is not None and len(unknown := clips["id"][~clips["id"].isin(given.ids)]):
        raise UserError(
            f"{data.speaker_embeddings} has no embedding for {len(unknown)} of the manifest's clips, "
            f"such as {unknown.iloc[0]!r}. Use the same ids in both."
        )
    clips, notes = checks.usable_targets(clips) if for_sweep and space.emotion else (clips, [])
    notes += checks.check_speakers(clips) if for_sweep and not data.shared_speakers else []

    speaker = None if given is not None else space.encoder.speaker
    needs_frames = not for_sweep or speaker == FRAME_STATISTICS or not why_no_emotion(clips, space)
    encoders = {
        "frames": space.encoder.frames if needs_frames else None,
        "speaker": speaker,
        "keep": "frames" if space.needs_frames else space.encoder.keep,
    }
    extraction = plan_extraction(space.encoder.model_copy(update=encoders), store)
    if extraction.tables:
        clips = with_keys(clips, store, remember)
        clips = checks.without_leaked_audio(clips) if for_sweep else clips
        _refuse_too_many(_listed(clips, clips["_problem"]), len(clips), data.max_bad_share, "")
    else:
        clips = clips.assign(_key="", _bytes=0, _problem="")
    return Corpus(
        clips=clips,
        extraction=extraction,
        notes=notes,
        given_embeddings=given,
        uses_frame_statistics=speaker == FRAME_STATISTICS,
    )


def _held_out(clips: pd.DataFrame, data: DataSettings) -> pd.DataFrame:
    if data.test_manifest:
        clips = held_out.with_test_corpora(clips, data.test_manifest, may_rename=not data.speaker_embeddings)
    if data.folds is not None and data.fold:
        clips = held_out.in_fold(clips, data.folds, data.fold)
    return held_out.with_plain_test_sets(clips)


def labelled(clips: pd.DataFrame) -> pd.DataFrame:
    """The clips that an emotion model is trained or scored on."""
    return clips[clips["split"].isin(DISJOINT_SPLITS)].dropna(subset=targets_of(clips), how="all")


def why_no_emotion(clips: pd.DataFrame, space: Space) -> str | None:
    if not space.emotion:
        return "the space has no `emotion` section"
    if not space.data.manifest:
        return "no data.manifest is given"
    if not space.encoder.frames:
        return "encoder.frames is none"
    if not targets_of(clips):
        return f"none of {', '.join(TARGETS)} has labels in every split"
    if "split" not in clips:
        return "the manifest has no `split` column; mark each clip train, valid or test, or set data.folds"
    usable = labelled(clips)
    for split in DISJOINT_SPLITS:
        if (usable["split"] == split).sum() < 2:
            return f"the {split} split has fewer than two labelled clips"
    return None


def with_vectors(clips: pd.DataFrame, vectors: np.ndarray) -> Embeddings:
    speakers, splits = (clips[name].to_numpy() if name in clips else None for name in ("speaker", "split"))
    return Embeddings(clips["id"].to_numpy(), vectors, speakers, splits)


def _listed(clips: pd.DataFrame, problems: pd.Series) -> pd.DataFrame:
    return clips.reindex(columns=["id", "path"]).assign(reason=problems)[problems != ""]


def _refuse_too_many(bad: pd.DataFrame, total: int, share: float, listing: str) -> None:
    if len(bad) > share * total or len(bad) == total:
        first = bad.iloc[0]
        raise UserError(
            f"{len(bad)} of {total} clips cannot be used, such as {first['id']!r} at {first['path']}: "
            f"{first['reason'].rstrip('.')}.{listing} Mend them, or raise data.max_bad_share from {share}."
        )
