"""The labelled clips of an emotion sweep, by split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from evenvoice.corpora.groups import GROUP_COLUMNS, VOICE_COLUMNS
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.manifest import DISJOINT_SPLITS, optional_column
from evenvoice.corpora.targets import Targets
from evenvoice.emotion.variants import VOICE, variant_column, variant_named
from evenvoice.metrics.discrimination import Groups

TEST_SET = "test_set"


@dataclass(frozen=True)
class Split:
    rows: np.ndarray
    """The clips' places in the features."""
    targets: Targets
    labels: np.ndarray
    """Clips × outputs, with NaN for a missing one."""
    groups: dict[str, Groups]
    scored_groups: dict[str, list[Groups]]
    """For each output, the groups of the clips that have its label."""
    parts: dict[str, "Split"]
    """The named test sets. Their `rows` are places in this split."""
    pairs: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """For each clip that has a longer copy, the places of the clip and of the copy in the features."""
    perturbed_pairs: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """The same for the copies in other recording conditions."""


@dataclass(frozen=True, kw_only=True)
class EmotionData:
    train: Split
    valid: Split
    """Empty for the models that are trained on all folds."""
    test: Split
    """Empty if the corpus has no test clips."""
    read_features: Callable[[tuple[int, ...], bool], Sequence[np.ndarray]]
    """Given the layers and whether they are pooled, every clip's rows."""
    load_layers: Callable[[int, int], Any] | None = None
    """The frame encoder's layers above the first number, up to the second, as a module."""

    @property
    def targets(self) -> Targets:
        return self.train.targets

    @property
    def held_out(self) -> dict[str, Split]:
        """The test and the validation split, of those that have clips."""
        return {
            name: split for name, split in (("test", self.test), ("valid", self.valid)) if len(split.rows)
        }

    def groups_for(self, variant: str) -> str | None:
        groups = variant_named(variant, variant_column(variant)).groups
        return voice_column(self.train, self.valid) or VOICE if groups == VOICE else groups

    def why_not(self, variant: str, min_clips: int, calibrate_by: str) -> str | None:
        """Why this variant cannot be trained and chosen, if that is so."""
        chosen_by = self.groups_for(variant)
        voices = calibrate_by.removesuffix("s") if variant == "calibrated" else None
        for name in filter(None, [chosen_by, voices]):
            if name not in self.train.groups:
                lacks = {"cluster": "speaker embeddings", VOICE: "speaker column or speaker embeddings"}
                return f"the corpus has no {lacks.get(name, f'{name} column')}"
        for name, split in ("valid", self.valid), ("train", self.train):
            if chosen_by and min(map(len, split.scored_groups[chosen_by])) < 2:
                return (
                    f"the {name} split has fewer than two {chosen_by} groups of at least {min_clips} clips "
                    f"with each label{self._lower_minimum(chosen_by)}"
                )
        return None

    def _lower_minimum(self, column: str) -> str:
        enough = min(split.groups[column].second_largest for split in (self.train, self.valid))
        # Before extraction the clusters are stand-ins, and the real ones may be smaller.
        keeps = "may" if column == "cluster" else "would"
        return f"; emotion.min_group_clips={enough} {keeps} keep two" if enough > 1 else ""


def voice_column(*splits: Split) -> str | None:
    """The speakers where these splits have some to compare, and otherwise the clusters."""
    present = [name for name in VOICE_COLUMNS if name in splits[0].groups]
    enough = [name for name in present if all(len(split.groups[name]) > 1 for split in splits)]
    return next(iter(enough or present), None)


def split_of(
    clips: pd.DataFrame, name: str, min_group_clips: int, targets: Targets, groups: Sequence[str] = ()
) -> Split:
    """`groups` names the columns to score beside the usual ones."""
    columns = [column for column in dict.fromkeys([*GROUP_COLUMNS, *groups]) if column in clips]
    return _split(clips, np.flatnonzero(clips["split"] == name), min_group_clips, targets, columns)


def named_sets(clips: pd.DataFrame) -> dict[str, np.ndarray]:
    """The places of each test set's clips. A set that holds all of them is not told apart."""
    sets = clips.groupby(TEST_SET).indices if TEST_SET in clips else {}
    return {name: rows for name, rows in sets.items() if len(rows) < len(clips)}


def calibration_sets(clips: pd.DataFrame) -> np.ndarray:
    """Clips are clustered and calibrated within these, so that no set's figures depend on another's."""
    split, named = optional_column(clips, "split").fillna(""), optional_column(clips, TEST_SET)
    return (split + " " + named.where(split.isin(["test", ""]))).fillna(split).to_numpy(str)


def _split(
    clips: pd.DataFrame, rows: np.ndarray, min_clips: int, targets: Targets, columns: list[str]
) -> Split:
    own = clips.iloc[rows]
    labels = targets.labels(own)
    groups = {column: Groups.of(own[column], min_clips) for column in columns}
    scored: dict[str, list[Groups]] = {column: [] for column in columns}
    for target, place in targets.places.items():
        for column, all_clips in groups.items():
            known = all_clips.among(~np.isnan(labels[:, place.start]), min_clips)
            scored[column] += [known] * len(target.outputs)
    parts = {
        name: _split(own, places, min_clips, targets, columns) for name, places in named_sets(own).items()
    }
    return Split(rows, targets, labels, groups, scored, parts)


def emotion_data(
    clips: pd.DataFrame,
    read_features: Callable[[tuple[int, ...], bool], Sequence[np.ndarray]],
    min_group_clips: int,
    copied: Sequence[int] = (),
    targets: Targets | None = None,
    groups: Sequence[str] = (),
    is_longer: np.ndarray | bool = True,
) -> EmotionData:
    """The features have a row for each clip, and then one for a copy of each `copied` clip.

    `is_longer` tells the longer copies from the perturbed ones. Without `targets`, the default ones that
    the clips have are taken.
    """
    targets = targets or Targets.of(DEFAULT_TARGETS).among(clips.columns)
    train, valid, test = (split_of(clips, name, min_group_clips, targets, groups) for name in DISJOINT_SPLITS)
    pairs = np.column_stack([copied, len(clips) + np.arange(len(copied))]).astype(int)
    longer = np.broadcast_to(is_longer, len(pairs))
    train = replace(train, pairs=pairs[longer], perturbed_pairs=pairs[~longer])
    return EmotionData(train=train, valid=valid, test=test, read_features=read_features)
