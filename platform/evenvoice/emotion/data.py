"""The labelled clips of an emotion sweep, by split."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from evenvoice.corpora.manifest import TARGETS
from evenvoice.metrics.discrimination import Groups

GROUP_COLUMNS = ("speaker", "cluster", "gender")


@dataclass(frozen=True)
class Split:
    rows: np.ndarray
    """The clips' places in the features."""
    labels: np.ndarray
    groups: dict[str, Groups]


@dataclass(frozen=True, kw_only=True)
class EmotionData:
    targets: tuple[str, ...]
    train: Split
    valid: Split
    test: Split
    read_features: Callable[[tuple[int, ...], bool], list[np.ndarray]]
    """Given the layers and whether they are pooled, every clip's rows."""

    def why_not(self, grouping: str, min_clips: int) -> str | None:
        """Why no model can be trained and chosen for fairness to these groups, if that is so."""
        if grouping not in self.train.groups:
            source = "no speaker embeddings" if grouping == "cluster" else f"no {grouping} column"
            return f"the corpus has {source}"
        for name, split in ("train", self.train), ("valid", self.valid):
            if len(split.groups[grouping]) < 2:
                return (
                    f"the {name} split has fewer than two {grouping} groups of at least {min_clips} clips "
                    "(emotion.min_group_clips)"
                )
        return None


def targets_of(clips: pd.DataFrame) -> tuple[str, ...]:
    return tuple(target for target in TARGETS if target in clips)


def split_of(clips: pd.DataFrame, name: str, min_group_clips: int) -> Split:
    rows = np.flatnonzero(clips["split"] == name)
    part = clips.iloc[rows]
    groups = {column: Groups.of(part[column], min_group_clips) for column in GROUP_COLUMNS if column in clips}
    return Split(rows, part[list(targets_of(clips))].to_numpy(np.float64), groups)


def emotion_data(
    clips: pd.DataFrame,
    read_features: Callable[[tuple[int, ...], bool], list[np.ndarray]],
    min_group_clips: int,
) -> EmotionData:
    train, valid, test = (split_of(clips, name, min_group_clips) for name in ("train", "valid", "test"))
    return EmotionData(
        targets=targets_of(clips), train=train, valid=valid, test=test, read_features=read_features
    )
