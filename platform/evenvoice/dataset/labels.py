"""From the columns that `data.targets` and `data.groups` name to a sweep's labels and groups."""

import math

import numpy as np
import pandas as pd

from evenvoice.corpora.columns import present_name
from evenvoice.corpora.groups import GROUP_COLUMNS, VOICE_COLUMNS, group_names
from evenvoice.corpora.labels import DEFAULT_TARGETS, unit_labels
from evenvoice.corpora.manifest import PART_COLUMNS, optional_column
from evenvoice.corpora.scales import CATEGORIES, SCALE_COLUMN, Scale, scale_column
from evenvoice.corpora.targets import MOST_CLASSES, Target, Targets, distinct_classes, is_prediction
from evenvoice.dataset.settings import DataSettings
from evenvoice.errors import UserError

# These columns have other roles, and these words have other meanings in the names of figures.
_NO_TARGETS = ("id", "path", "split", "test_set", *VOICE_COLUMNS, *PART_COLUMNS, "mean", "low", "high")
_FIGURES = ("residual", "floor", "residual_floor")
_NO_GROUPS = ("id", "path", "split", "test_set", *PART_COLUMNS, *_FIGURES, "corrected", "voice")
_FEW_CODES = 12


def target_columns(clips: pd.DataFrame, data: DataSettings) -> list[str]:
    if data.targets is None:
        return [name for name in DEFAULT_TARGETS if name in clips]
    return _present(clips, data.targets, "data.targets", _NO_TARGETS)


def group_columns(clips: pd.DataFrame, data: DataSettings) -> list[str]:
    """The columns of data.groups, without those that every sweep scores."""
    names = _present(clips, [one for one in data.groups or () if one != "cluster"], "data.groups", _NO_GROUPS)
    if both := [name for name in target_columns(clips, data) if name in names]:
        raise UserError(f"{both[0]} is in both data.targets and data.groups. Remove it from one of them.")
    return [name for name in names if name not in GROUP_COLUMNS]


def describe_targets(clips: pd.DataFrame, data: DataSettings) -> tuple[Targets, list[str]]:
    """Each target's scale or classes, from the clips that a model may train on, and notes on any guess."""
    is_held_out = optional_column(clips, "split").isin(["valid", "test"]) & (data.folds is None)
    trained, targets, notes = clips[~is_held_out], [], []
    for name in target_columns(clips, data):
        stated = optional_column(trained, scale_column(name))[trained[name].notna()]
        if _has_classes(clips, name):
            targets.append(Target(name, classes=_classes(trained[name])))
        elif name in DEFAULT_TARGETS:
            scales = stated.fillna(optional_column(trained, SCALE_COLUMN)).fillna(str(Scale())).unique()
            targets.append(Target(name, Scale.parse(scales[0]) if len(scales) == 1 else Scale()))
        elif stated.nunique() > 1:
            if stated.isna().any():
                raise UserError(f"{name} has several scales, so each clip needs one in {scale_column(name)}.")
            targets.append(Target(name))
        elif stated.notna().any():
            targets.append(Target(name, Scale.parse(stated.dropna().iloc[0])))
        else:
            targets.append(Target(name, _range(trained[name])))
            notes.append(_guess(targets[-1], trained[name].dropna()))
    return _with_distinct_outputs(Targets(targets)), notes


def with_labels(clips: pd.DataFrame, targets: Targets) -> tuple[pd.DataFrame, list[str]]:
    """Ratings go to [-1, 1], and classes to their one spelling. An untrained class becomes no label."""
    columns, notes = {}, []
    for target in targets.among(clips.columns):
        name = target.name
        if not _has_classes(clips, name):
            columns[name] = unit_labels(clips, name, target.scale)
        elif not target.classes:
            columns[name] = pd.Series(np.nan, clips.index)
        else:
            labels = target.labels(clips[name])
            known = pd.Series(np.array(target.classes)[labels.argmax(1)], clips.index, "str")
            known = known.mask(np.isnan(labels[:, 0]))
            # The folds share their classes, but one fold's training clips may lack some.
            is_train = optional_column(clips, "split") == "train"
            columns[name] = known.where(known.isin(known[is_train]) | (not is_train.any()))
            if len(others := clips[name][columns[name].isna()].dropna()):
                listed = ", ".join(others.value_counts().index[:5])
                notes.append(f"{len(others)} clips are not scored for {name}: no training clip is {listed}.")
    return clips.assign(**columns).drop(columns=list(map(scale_column, columns)), errors="ignore"), notes


def with_groups(clips: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return clips.assign(**{name: group_names(optional_column(clips, name)) for name in columns})


def _present(
    clips: pd.DataFrame, typed: list[str] | tuple[str, ...], key: str, taken: tuple[str, ...]
) -> list[str]:
    names = list(dict.fromkeys(present_name(clips, name) for name in typed))
    for name in names:
        if name not in clips:
            raise UserError(
                f"{key} names {name!r}, but no clip has a value in such a column. "
                f"The manifest has: {', '.join(clips)[:300]}. Write a list like {key}=[one,other]."
            )
        if "/" in name:
            raise UserError(
                f"{key} names {name!r}, but a / would divide the names of figures. Rename the column."
            )
        if name in taken or is_prediction(name):
            raise UserError(
                f"{key} names {name!r}, which has another meaning here. Rename or copy the column."
            )
    return names


def _has_classes(clips: pd.DataFrame, name: str) -> bool:
    are_classes = optional_column(clips, scale_column(name))[clips[name].notna()].eq(CATEGORIES)
    if are_classes.any() and not are_classes.all():
        raise UserError(
            f"{name} is categories in one manifest and ratings in another. Write it alike in all of them, "
            f"or set data.categories=[{name}] if its numbers are classes."
        )
    return bool(are_classes.any())


def _classes(cells: pd.Series) -> tuple[str, ...]:
    classes = distinct_classes(cells)
    if len(classes) > MOST_CLASSES:
        raise UserError(
            f"{cells.name} is text with {len(classes):,} values, such as {classes[0][:40]!r}, and a target "
            f"may have {MOST_CLASSES} classes at most. Merge some, or write ratings as plain numbers."
        )
    return classes


def _range(ratings: pd.Series) -> Scale:
    """From the lowest rating to the highest, widened to round numbers."""
    lowest, highest = ratings.min(), ratings.max()
    if not lowest < highest:
        return Scale()
    step = 10.0 ** (math.floor(math.log10(highest - lowest)) - 1)
    ends = math.floor(round(lowest / step, 6)) * step, math.ceil(round(highest / step, 6)) * step
    low, high = (float(f"{end:.12g}") for end in ends)
    return Scale(low, high, is_guess=True)


def _guess(target: Target, ratings: pd.Series) -> str:
    note = f"{target.name} states no scale, so it has that of its training labels, {target.scale}."
    if ratings.nunique() <= _FEW_CODES and not (ratings % 1).any():
        note += f" If its numbers are classes, set data.categories=[{target.name}]."
    return note


def _with_distinct_outputs(targets: Targets) -> Targets:
    for target in targets.categories:
        others = Targets(one for one in targets if one != target)
        if clashes := [name for name in target.outputs if name in (*others.names, *others.outputs)]:
            raise UserError(
                f"{clashes[0]} names both a class of {target.name} and another target. Rename one."
            )
    return targets
