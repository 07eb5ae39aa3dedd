"""The `data` section of a search space, and the other settings on which a corpus depends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import pandas as pd
from pydantic import AfterValidator, Field, model_validator

from evenvoice.clustering.pseudo_speakers import ClusterSettings
from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.manifest import read_manifest
from evenvoice.encoders.settings import EncoderSettings
from evenvoice.settings import AbsolutePath, Grid, Settings, Table, Tables

Column = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True), AfterValidator(column_name)]


class DataSettings(Settings):
    manifest: Tables | None = None
    test_manifest: Tables | None = None
    """Other corpora, whose test clips take the place of the manifest's own."""
    targets: Grid[Column] | None = None
    """The columns to predict. Text is categories. By default they are valence, arousal and dominance."""
    categories: Grid[Column] | None = None
    """The targets whose numbers are classes."""
    groups: Grid[Column] | None = None
    """Further columns to be fair by. Each gives a variant `fair_COLUMN`, and the figures by that column."""
    encoding: str | None = None
    """The encoding of the manifests, if they are not UTF-8."""
    folds: Annotated[int | str, Field(union_mode="left_to_right")] | None = None
    """Cross-validate in this many folds of speakers, or with a fold for each value of this column."""
    fold: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """Run only this one of `folds`."""
    features: Table | None = None
    """A table or a file of embeddings with a row a clip, in the place of the audio and the frame encoder."""
    speaker_embeddings: AbsolutePath | None = None
    shared_speakers: bool = False
    """Whether a speaker may have clips in more than one of train, valid and test."""
    max_bad_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of clips that may be unreadable. They are listed and left out."""

    @property
    def is_all_folds(self) -> bool:
        """Whether this stands for a whole cross-validation, whose final models train on all clips."""
        return self.folds is not None and not self.fold

    @property
    def must_test(self) -> bool:
        """Otherwise a manifest may lack test clips, or their labels."""
        return self.folds is not None or self.test_manifest is not None

    def read(self, manifests: Sequence[Path]) -> pd.DataFrame:
        return read_manifest(
            manifests,
            self.encoding,
            targets=self.targets or (),
            categories=self.categories or (),
            needs_audio=not self.features,
        )

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if not self.manifest and (self.test_manifest or self.folds is not None):
            raise ValueError("test_manifest and folds need data.manifest=FILE")
        if self.features and not self.manifest:
            raise ValueError("features need the labels of data.manifest=FILE")
        if strays := [
            name for name in self.categories or () if name not in (self.targets or DEFAULT_TARGETS)
        ]:
            raise ValueError(f"categories names {strays[0]}, which is not among data.targets")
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
    frame_sets: Callable[[tuple[int, ...]], list[tuple[int, ...]]] | None
    """If their head reads frames, and not only statistics: of which layers, given one of encoder.layers."""
    tunes_encoder: bool
    needs_copies: bool
    """Whether they also train on longer copies of some clips."""
    perturbations: tuple[str, ...]
    """The kinds of recording conditions in which a variant needs further copies, if one does."""
