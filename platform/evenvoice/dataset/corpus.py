"""A sweep's clips: checked before extraction, and read back from the store after it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from evenvoice.clustering.pseudo_speakers import PseudoSpeakers
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.manifest import DISJOINT_SPLITS
from evenvoice.corpora.targets import Targets
from evenvoice.dataset import checks, held_out
from evenvoice.dataset.clusters import stored_pseudo_speakers
from evenvoice.dataset.given_features import TELLING_WIDTH, GivenFeatures, clips_of, read_features
from evenvoice.dataset.labels import describe_targets, group_columns, with_groups, with_labels
from evenvoice.dataset.settings import CorpusSettings, DataSettings
from evenvoice.dataset.voice_split import clips_to_split, split_by
from evenvoice.encoders.lookup import require_tunable
from evenvoice.encoders.settings import FRAME_STATISTICS
from evenvoice.errors import UserError
from evenvoice.extraction.copies import training_copies
from evenvoice.extraction.rereading import with_misread_keys_renewed
from evenvoice.extraction.shards import Extraction, Shard, plan_extraction, with_keys
from evenvoice.settings import EncoderPrecision
from evenvoice.store.embeddings import Embeddings, read_embeddings
from evenvoice.store.tables import write_csv

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """The content of data.manifest, data.speaker_embeddings and data.features, which all folds share."""

    clips: pd.DataFrame | None
    embeddings: Embeddings | None
    features: GivenFeatures | None = None

    @classmethod
    def read(cls, data: DataSettings) -> Self:
        clips = data.read(data.manifest) if data.manifest else None
        return cls(
            clips,
            read_embeddings(data.speaker_embeddings) if data.speaker_embeddings else None,
            # A table of features may repeat the labels, which the model must not see.
            read_features(data.features, data.encoding, without=list(clips))
            if data.features and clips is not None
            else None,
        )


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """The clips of one sweep, or of one fold, and the tables of the store that hold their features."""

    settings: CorpusSettings
    clips: pd.DataFrame
    """The manifest with its keys, or without one the rows of the file of embeddings."""
    copies: pd.DataFrame
    """The longer and the perturbed copies of training clips."""
    unsplit: pd.Index
    """The ids to split by voice once they have embeddings. Until then their split is a stand-in."""
    extraction: Extraction
    notes: list[str]
    targets: Targets
    """Those that the manifest has. The clips lack the column of one that proved to be of no use."""
    groups: list[str]
    """The columns that are scored beside the usual ones."""
    given_embeddings: Embeddings | None = None
    given_features: GivenFeatures | None = None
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

    def pseudo_speakers(self, embeddings: Embeddings) -> PseudoSpeakers:
        return stored_pseudo_speakers(embeddings, self.settings.clustering, self.settings.store)

    def layer_sets(self) -> list[tuple[int, ...]]:
        """The sets of the frame encoder's layers that emotion models are trained on."""
        if self.given_features is not None:
            return [()]
        assert self.extraction.shape
        return self.settings.encoder.layer_sets(self.extraction.shape.depth)

    def at(self, precision: EncoderPrecision) -> Self:
        return replace(self, extraction=self.extraction.at(precision))

    def split_by_voice(self) -> Self:
        """The corpus with its unsplit clips split by pseudo-speaker. A bad clip gets no split."""
        usable = self.clips[self.extraction.problems(self.clips) == ""]
        unsplit = usable[usable["id"].isin(self.unsplit)]
        embeddings = self.embeddings(unsplit.drop(columns="split"))
        assert embeddings is not None
        voices = self.pseudo_speakers(embeddings).labels
        clips = self.clips.assign(split=self.clips["split"].mask(self.clips["id"].isin(self.unsplit)))
        clips, notes = checks.usable_targets(
            split_by(clips, pd.Series(voices, unsplit.index), "pseudo-speakers"),
            self.targets,
            self.settings.data.must_test,
        )
        clips = checks.without_leaked_audio(clips)
        notes.append(
            f"The clips were split by their {voices.max() + 1} pseudo-speakers, as clips.parquet records. "
            "Where the clustering errs, a voice can still be on both sides."
        )
        copies = _copies(clips, self.settings, self.targets)
        return replace(self, clips=clips, copies=copies, unsplit=pd.Index([]), notes=self.notes + notes)

    def usable_copies(self, clips: pd.DataFrame) -> pd.DataFrame:
        """The copies of these clips that have features."""
        copies = self.copies[self.copies["_source"].isin(clips["_key"])]
        return copies[_of_frames(self.extraction).problems(copies) == ""]

    def usable_clips(self, listing: Path) -> pd.DataFrame:
        """The clips that have features. The others go into `listing`, each with its reason."""
        problems = self.extraction.problems(self.clips)
        bad = _listed(self.clips, problems)
        if bad.empty:
            listing.unlink(missing_ok=True)
        else:
            write_csv(bad, listing)
            _refuse_too_many(
                bad, len(self.clips), self.settings.data.max_bad_share, f" {listing} lists them."
            )
            log.warning(
                "%d of %d clips are left out. %s gives the reasons.", len(bad), len(self.clips), listing
            )
        return self.clips[problems == ""].reset_index(drop=True)


def open_corpus(
    settings: CorpusSettings, inputs: Inputs | None = None, for_sweep: bool = True, remember: bool = True
) -> Corpus:
    """Check the data, and plan the extraction of all the encoders or, for a sweep, of those that it uses."""
    data, store = settings.data, settings.store
    if data.features and settings.frame_sets:
        raise UserError("data.features has one row a clip, but emotion.head reads frames. Use a pooled head.")
    if data.test_manifest and data.folds is not None and not settings.needs_labels:
        raise UserError(
            "With data.folds, only emotion models are tested on data.test_manifest. Give one of them."
        )
    inputs = inputs or Inputs.read(data)
    given, targets, groups, notes = inputs.embeddings, Targets(), list[str](), list[str]()
    if inputs.clips is not None:
        clips = checks.with_own_names_free(held_out.with_splits(inputs.clips, data))
        if for_sweep and settings.needs_labels:
            (targets, guesses), groups = (
                describe_targets(inputs.clips, data),
                group_columns(inputs.clips, data),
            )
            clips, notes = with_labels(with_groups(clips, groups), targets)
            notes = guesses + notes
    else:
        assert given is not None
        given = checks.with_known_splits(given, data.speaker_embeddings)
        clips = clips_of(given)
    if given is not None and len(unknown := clips["id"][~clips["id"].isin(given.ids)]):
        raise UserError(
            f"{data.speaker_embeddings} has no embedding for {len(unknown)} of the manifest's clips, "
            f"such as {unknown.iloc[0]!r}. Use the same ids in both."
        )
    speaker = None if given is not None or data.features else settings.encoder.speaker
    unsplit = clips["id"][clips_to_split(clips) & bool(targets)]
    if len(unsplit):
        if given is None and not speaker:
            raise UserError(
                "The manifest has no speakers and no split, so it is split by voice, which needs "
                + (
                    "data.speaker_embeddings. Set it"
                    if data.features
                    else "encoder.speaker or data.speaker_embeddings. Set one"
                )
                + ", or add a `split` column."
            )
        clips = split_by(clips, unsplit, "clips")
    if targets and not data.is_all_folds:
        clips, taken = held_out.with_valid_split(clips)
        clips, left_out = checks.usable_targets(clips, targets, data.must_test)
        notes += taken + left_out
    has_split = for_sweep and unsplit.empty
    notes += checks.check_speakers(clips) if has_split and not data.shared_speakers else []

    needs_frame_encoder = (
        not for_sweep or speaker == FRAME_STATISTICS or not why_no_emotion(clips, settings, targets)
    )
    encoders = {
        "frames": settings.encoder.frames if needs_frame_encoder and not data.features else None,
        "speaker": speaker,
    }
    extraction = plan_extraction(settings.encoder.model_copy(update=encoders), store, settings.frame_sets)
    if settings.tunes_encoder and extraction.frame_encoder:
        require_tunable(extraction.frame_encoder)
    if extraction.tables:
        clips = with_misread_keys_renewed(with_keys(clips, store, remember), extraction, remember)
        clips = checks.without_leaked_audio(clips) if has_split else clips
        _refuse_too_many(_listed(clips, clips["_problem"]), len(clips), data.max_bad_share, "")
    elif inputs.features is not None:
        clips = inputs.features.with_keys(clips)
        if has_split and inputs.features.vectors.shape[1] >= TELLING_WIDTH:
            clips = checks.without_leaked_audio(clips)
        _refuse_too_many(_listed(clips, clips["_problem"]), len(clips), data.max_bad_share, "")
    else:
        clips = clips.assign(_key="", _bytes=0, _problem="")
    copies = _copies(clips if unsplit.empty else clips.iloc[:0], settings, targets)
    if extraction.precision == "auto" and (stored := extraction.stored_precision(clips, copies)):
        extraction = extraction.at(stored)
    return Corpus(
        settings=settings,
        clips=clips,
        copies=copies,
        unsplit=pd.Index(unsplit),
        extraction=extraction,
        notes=notes,
        targets=targets,
        groups=groups,
        given_embeddings=given,
        given_features=inputs.features,
        uses_frame_statistics=speaker == FRAME_STATISTICS,
    )


def missing_shards(corpora: Sequence[Corpus]) -> list[Shard]:
    """What is left to extract for one corpus, or for a cross-validation's folds, which share their clips."""
    extraction, copies = corpora[0].extraction, pd.concat([corpus.copies for corpus in corpora])
    if not extraction.tables:
        return []
    # Only the last, that of the final models, can have clips of other corpora too.
    clips = pd.concat([corpus.clips for corpus in (corpora[0], *corpora[1:][-1:])], ignore_index=True)
    return _of_frames(extraction).missing(copies) + extraction.missing(clips)


def _of_frames(extraction: Extraction) -> Extraction:
    return replace(extraction, speaker_encoder=None, embeddings=None)


def _copies(clips: pd.DataFrame, settings: CorpusSettings, targets: Targets) -> pd.DataFrame:
    has_audio_to_copy = not (settings.data.features or why_no_emotion(clips, settings, targets))
    train = labelled(clips, targets).query("split == 'train'") if has_audio_to_copy else clips.iloc[:0]
    return training_copies(train, settings.needs_copies, settings.perturbations)


def labelled(clips: pd.DataFrame, targets: Targets) -> pd.DataFrame:
    """The clips that an emotion model is trained or scored on."""
    return clips[clips["split"].isin(DISJOINT_SPLITS)].dropna(
        subset=targets.among(clips.columns).names, how="all"
    )


def why_no_emotion(clips: pd.DataFrame, settings: CorpusSettings, targets: Targets) -> str | None:
    """The reason why no emotion model can be trained on these clips, or None if one can."""
    if not settings.needs_labels:
        return "the space has no `emotion` section"
    if not settings.data.manifest:
        return "no data.manifest is given"
    if not settings.encoder.frames and not settings.data.features:
        return "encoder.frames is none"
    if not targets.among(clips.columns):
        advice = "" if targets else "; name the columns to predict in data.targets"
        return (
            f"none of {', '.join(settings.data.targets or DEFAULT_TARGETS)} has labels in every split{advice}"
        )
    if "split" not in clips:
        return "the manifest has no `split` column; mark each clip train, valid or test, or set data.folds"
    usable = labelled(clips, targets)
    needed = (
        DISJOINT_SPLITS
        if settings.data.must_test or (usable["split"] == "test").any()
        else ("train", "valid")
    )
    for split in ("train",) if settings.data.is_all_folds else needed:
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
        place = f" at {first['path']}" if pd.notna(first["path"]) else ""
        raise UserError(
            f"{len(bad)} of {total} clips cannot be used, such as {first['id']!r}{place}: "
            f"{first['reason'].rstrip('.')}.{listing} Mend them, or raise data.max_bad_share from {share}."
        )
