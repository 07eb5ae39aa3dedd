"""The `data` section of a search space, and the other settings on which a corpus depends."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from evenvoice.clustering.pseudo_speakers import ClusterSettings
from evenvoice.encoders.settings import EncoderSettings
from evenvoice.settings import AbsolutePath, Settings, Tables


class DataSettings(Settings):
    manifest: Tables | None = None
    test_manifest: Tables | None = None
    """Other corpora, whose test clips take the place of the manifest's own."""
    encoding: str | None = None
    """The encoding of the manifests, if they are not UTF-8."""
    folds: Annotated[int | str, Field(union_mode="left_to_right")] | None = None
    """Cross-validate in this many folds of speakers, or with a fold for each value of this column."""
    fold: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """Run only this one of `folds`."""
    speaker_embeddings: AbsolutePath | None = None
    shared_speakers: bool = False
    """Whether a speaker may have clips in more than one of train, valid and test."""
    max_bad_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of clips that may be unreadable. They are listed and left out."""

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if not self.manifest and (self.test_manifest or self.folds is not None):
            raise ValueError("test_manifest and folds need data.manifest=FILE")
        if self.test_manifest and self.folds is not None:
            raise ValueError("test_manifest and folds both choose the test clips: give one of them")
        if self.fold and self.folds is None:
            raise ValueError("fold names one of data.folds, which is not given")
        return self


@dataclass(frozen=True, kw_only=True)
class CorpusSettings:
    """Which clips there are, how they are encoded and clustered, and what the trials will ask of them."""

    data: DataSettings
    encoder: EncoderSettings
    clustering: ClusterSettings
    store: Path
    needs_labels: bool
    """Whether emotion models are to be trained."""
    needs_frames: bool
    """Whether their head reads every frame, and not only the frames' statistics."""
    needs_copies: bool
    """Whether they also train on longer copies of some clips."""
