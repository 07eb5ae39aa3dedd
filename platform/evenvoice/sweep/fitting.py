"""What a search space leaves to its corpus: the smallest group that counts, and the folds."""

import pandas as pd

from evenvoice.emotion.data import targets_of
from evenvoice.metrics.discrimination import PAPER_MIN_CLIPS
from evenvoice.sweep.held_out import fold_names
from evenvoice.sweep.space import Space

_GROUP_SIZES = (PAPER_MIN_CLIPS, 16, 8)


def fit_to_corpus(space: Space, clips: pd.DataFrame | None) -> tuple[Space, dict[str, Space]]:
    """The space as it will run, and each fold's by its name if it asks for all folds."""
    data, emotion = space.data, space.emotion
    if clips is None:
        return space, {}
    if emotion and "min_group_clips" not in emotion.model_fields_set:
        fitted = emotion.model_copy(update={"min_group_clips": _min_group_clips(clips)})
        space = space.model_copy(update={"emotion": fitted})
    names = [] if data.folds is None or data.fold else fold_names(clips, data.folds)
    return space, {name: space.for_fold(name) for name in names}


def _min_group_clips(clips: pd.DataFrame) -> int:
    """The paper's, unless that would leave most of a small study out of every measure of fairness."""
    rated = clips.dropna(subset=targets_of(clips), how="all").reindex(columns=["speaker", "split"])
    sizes = rated.dropna(subset="speaker").value_counts(dropna=False)
    return next(
        (size for size in _GROUP_SIZES if 2 * sizes[sizes >= size].sum() >= sizes.sum()), PAPER_MIN_CLIPS
    )
