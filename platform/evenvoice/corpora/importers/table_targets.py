"""Which of a user's columns are labels, on which scales, and what to tell the user about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd

from evenvoice.corpora.columns import present_name
from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.importers.table_columns import is_target_name
from evenvoice.corpora.importers.votes import EMOTION
from evenvoice.corpora.labels import DEFAULT_TARGETS, holds_text, label_columns, typed_labels
from evenvoice.corpora.scales import CATEGORIES, SCALE_COLUMN, Scale, scale_column
from evenvoice.corpora.tables import numbers
from evenvoice.errors import UserError

type Bounds = tuple[float, float]
type GivenTargets = str | Sequence[str] | Mapping[str, Bounds | str | None]
"""Columns' names, each with its own scale or `categories` if it needs that."""


@dataclass(frozen=True)
class TableTargets:
    scale: Scale | None
    """That of the ratings which have none of their own."""
    own_scales: dict[str, str | None]
    """For each named target: its scale as a manifest states it, or None."""

    @classmethod
    def of(cls, scale: Bounds | None, targets: GivenTargets, renamed: Sequence[str]) -> Self:
        """`renamed` has the names before the `=` of --column."""
        if not isinstance(targets, Mapping):
            targets = dict.fromkeys([targets] if isinstance(targets, str) else targets)
        own: dict[str, str | None] = dict.fromkeys(filter(is_target_name, renamed))
        own |= {column_name(name): _stated(name, given) for name, given in targets.items()}
        try:
            return cls(Scale(*scale) if scale else None, own)
        except ValueError as error:
            raise UserError(
                "--scale needs the lowest rating and then the highest, such as `--scale 1 7`."
            ) from error

    def found_in(self, table: pd.DataFrame, file: Path) -> Self:
        """Under the names that the columns have by now. Without any other label, `emotion` is one."""
        own = {present_name(table, name): scale for name, scale in self.own_scales.items()}
        for name in own:
            if name not in table or not is_target_name(name):
                others = [one for one in table if is_target_name(one)]
                raise UserError(
                    f"--target {name}: {file} has no such column of labels. "
                    f"Choose from: {', '.join(others)[:300] or 'none'}."
                )
        if not own and not label_columns(table) and EMOTION in table and holds_text(table[EMOTION]):
            own = {EMOTION: CATEGORIES}
        return replace(self, own_scales=own)

    def stated_in(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(**{scale_column(name): own for name, own in self.own_scales.items() if own})

    def with_kinds_of(self, panels: Mapping[str, pd.DataFrame]) -> Self:
        """All of a target's raters together decide whether it is categories."""
        kinds = {
            name: CATEGORIES
            for name, panel in panels.items()
            if not self.own_scales.get(name) and holds_text(panel.stack())
        }
        return replace(self, own_scales=self.own_scales | kinds)

    def typed_panel(self, target: str, panel: pd.DataFrame, file: Path) -> pd.DataFrame:
        """Each rater's column is checked before a mean can hide a code such as 99."""
        typed = {}
        for name, cells in panel.items():
            own = replace(self, own_scales={target: self.own_scales.get(target)}).stated_in(
                cells.to_frame(target)
            )
            where = Path(f"{file}, column {name}")
            # As a named target, a rater's few words among the others' numbers would be taken for classes.
            if scale_column(target) not in own:
                numbers(cells.to_frame(target), target, where)
            typed[name] = typed_labels(own, where, self.scale, [target])[target]
        return pd.DataFrame(typed)


def trained_targets(clips: pd.DataFrame, named: Sequence[str]) -> list[str]:
    """The default targets and the named ones, or else the columns that state their scales."""
    stated = label_columns(clips)
    chosen = dict.fromkeys([*(name for name in stated if name in DEFAULT_TARGETS), *named])
    return list(chosen or stated)


def label_notes(clips: pd.DataFrame, targets: Sequence[str]) -> list[str]:
    labels = clips[list(targets)]
    if not labels.count().sum():
        return [
            "No ratings or categories were found. Name their columns, such as --target stress, "
            f"--target {EMOTION}={CATEGORIES} for codes, or --column {DEFAULT_TARGETS[0]}=NAME."
        ]
    notes = [f"Targets: {', '.join(_described(clips, target) for target in targets)}."]
    for target, count in labels.isna().sum().items():
        notes += [f"{target} is empty in {count:,} of {len(labels):,} rows."] * bool(count)
    unscaled = [name for name in targets if scale_column(name) not in clips]
    defaults = labels[[name for name in unscaled if name in DEFAULT_TARGETS]]
    if SCALE_COLUMN not in clips and defaults.min().min() >= 0:
        notes.append("No rating is negative. If the scale is not -1 to 1, give it, such as `--scale 0 1`.")
    for name in unscaled:
        if name not in DEFAULT_TARGETS:
            notes.append(
                f"{name} has no scale, so a run takes the range of its training labels. State one with "
                f"--target {name}=LOWEST:HIGHEST. For classes, give --target {name}={CATEGORIES}."
            )
    return notes


def _described(clips: pd.DataFrame, target: str) -> str:
    column = scale_column(target)
    if column not in clips and target in DEFAULT_TARGETS:
        column = SCALE_COLUMN
    scales = clips[column].dropna().unique().tolist() if column in clips else []
    if scales == [CATEGORIES]:
        classes = sorted(clips[target].dropna().unique())
        return f"{target} ({len(classes)} categories: {', '.join(classes)[:200]})"
    return f"{target} ({' or '.join(scales[:3])})" if scales else target


def _stated(name: str, given: Bounds | str | None) -> str | None:
    if given is None or (isinstance(given, str) and given.lower() == CATEGORIES):
        return given and CATEGORIES
    try:
        return str(Scale.parse(given.replace(":", " to ")) if isinstance(given, str) else Scale(*given))
    except (ValueError, TypeError) as error:
        raise UserError(
            f"--target {name}={given}: give the lowest rating and the highest, such as {name}=0:24, "
            f"or {name}={CATEGORIES}."
        ) from error
