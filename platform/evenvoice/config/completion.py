"""Completes a search space with what depends on its corpus: group variants, the least group size, folds."""

import pandas as pd

from evenvoice.config.space import Space
from evenvoice.corpora.manifest import DISJOINT_SPLITS, RETRIEVAL_SPLITS, optional_column
from evenvoice.dataset.held_out import fold_names, with_test_corpora
from evenvoice.dataset.labels import group_columns, target_columns
from evenvoice.dataset.settings import DataSettings
from evenvoice.emotion.space import EmotionSpace
from evenvoice.emotion.variants import FAIR, VARIANTS, variant_column
from evenvoice.errors import UserError
from evenvoice.metrics.discrimination import least_group_size


def complete_space(space: Space, clips: pd.DataFrame | None) -> tuple[Space, dict[str, Space]]:
    """Return the space as it will run and, if it asks for a cross-validation, each fold's space by name."""
    data, emotion = space.data, space.emotion
    if clips is None:
        return space, {}
    names = [] if data.folds is None or data.fold else fold_names(clips, data.folds)
    if emotion:
        completed: dict[str, object] = {"variants": _variants(emotion, group_columns(clips, data))}
        if "min_group_clips" not in emotion.model_fields_set:
            completed["min_group_clips"] = _min_group_clips(clips, data)
        space = space.model_copy(update={"emotion": emotion.model_copy(update=completed)})
    space.require_few_trials(len(names) or 1)
    return space, {name: space.for_fold(name) for name in names}


def _variants(emotion: EmotionSpace, groups: list[str]) -> tuple[str, ...]:
    """Unless the space lists its variants, each column of data.groups adds one."""
    if "variants" not in emotion.model_fields_set:
        return (*emotion.variants, *(FAIR + name for name in groups))
    for variant in emotion.variants:
        if (column := variant_column(variant)) and column not in groups:
            known = ", ".join([*VARIANTS, *(FAIR + name for name in groups)])
            raise UserError(
                f"emotion.variants: no such variant as {variant}. If {column} is a column of the manifest, "
                f"add data.groups=[{column}]. Otherwise choose from {known}."
            )
    return emotion.variants


def _min_group_clips(clips: pd.DataFrame, data: DataSettings) -> int:
    """The least size that any target needs, in any split or in all of them together."""
    targets = target_columns(clips, data)
    if data.test_manifest and data.folds is None:
        clips = with_test_corpora(clips, data)
    split = optional_column(clips, "split")
    if data.folds is not None or "split" not in clips:
        split = split.where(split.isin(RETRIEVAL_SPLITS), "train")
    labels = clips.reindex(columns=targets).assign(split=split, speaker=optional_column(clips, "speaker"))
    sizes = labels[split.isin(DISJOINT_SPLITS)].groupby(["split", "speaker"]).count()
    parts = [sizes, *(own for _, own in sizes.groupby("split"))]
    return min(map(least_group_size, parts))
