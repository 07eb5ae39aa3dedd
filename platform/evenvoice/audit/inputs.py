"""From users' tables of predictions to arrays, with a note on whatever is left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.audit.classes import holds_classes, read_classes
from evenvoice.audit.estimates import MEAN
from evenvoice.corpora.columns import KNOWN_NAMES, guessed_columns, with_roles
from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.manifest import optional_column
from evenvoice.corpora.missing import is_missing_code
from evenvoice.corpora.scales import RATING_SCALE_COLUMN, Scale, refuse_codes, scale_column
from evenvoice.corpora.tables import numbers, read_table, refuse_rows, require_columns
from evenvoice.corpora.targets import PREDICTED, Target, Targets, is_prediction
from evenvoice.errors import UserError

_FURTHEST_LABEL = 1.25
_SUMMARY_ROW = r"(grand )?(totals?|sum|mean|average):?"


@dataclass(frozen=True)
class PredictionTables:
    targets: Targets
    labels: pd.DataFrame
    """A column an output. NaN where a clip lacks the label, or any table's prediction."""
    predictions: np.ndarray
    """Clips × tables × outputs."""
    columns: pd.DataFrame
    """The first table's other columns, as text."""
    notes: list[str]


def read_predictions(
    paths: Sequence[Path], encoding: str | None = None, categories: Sequence[str] = ()
) -> PredictionTables:
    """Read tables of the same clips, in any row order. The first gives the targets and the groups."""
    first = read_clips(paths[0], ["id"] if paths[1:] else [], encoding)
    names, notes = _targets(first, paths[0])
    tables = [(first, paths[0])]
    for path in paths[1:]:
        other = read_clips(path, ["id", *(name + PREDICTED for name in names)], encoding)
        _require_ids(first, paths[0], other, path)
        _require_ids(other, path, first, paths[0])
        tables.append((other, path))
    coded = list(map(column_name, categories))
    if unknown := [name for name in coded if name not in names]:
        raise UserError(f"{paths[0]} has no target {unknown[0]!r}. Choose from: {', '.join(names)}.")
    targets, labels, predictions = [], [], []
    for name in names:
        if name in coded or holds_classes(first, name):
            target, own_labels, own = read_classes(tables, name, notes)
        else:
            target, own_labels, own = Target(name), *_read_ratings(tables, name, notes)
        own_labels = np.where(np.isnan(own).any(axis=(1, 2))[:, None], np.nan, own_labels)
        if missing := np.isnan(own_labels[:, 0]).sum():
            notes.append(f"{name} leaves out {missing:,} of {len(first):,} clips: no label or prediction.")
        if len(first) - missing > 1:
            targets.append(target)
            labels.append(pd.DataFrame(own_labels, first.index, target.outputs))
            predictions.append(own)
    if not targets:
        raise UserError(
            f"{paths[0]} has fewer than two clips with both a label and its prediction. Add some."
        )
    every_label = pd.concat(labels, axis="columns")
    scored = every_label.notna().any(axis=1).to_numpy()
    of_targets = [name for name in first if is_prediction(name) or name + PREDICTED in first]
    columns = first.drop(columns=[*of_targets, *DEFAULT_TARGETS], errors="ignore")
    return PredictionTables(
        Targets(targets),
        every_label[scored],
        np.concatenate(predictions, axis=2)[scored],
        columns[scored],
        list(dict.fromkeys(notes)),
    )


def _read_ratings(
    tables: list[tuple[pd.DataFrame, Path]], name: str, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The labels as clips × 1, and the predictions as clips × tables × 1."""
    (first, first_path), *others = tables
    labels = _numbers(first, name, first_path)
    for other, path in others:
        if name in other:
            apart = (_numbers(other, name, path) - labels.to_numpy()).abs()
            problem = f"is not the label in {first_path}. Compare models on the same labels."
            refuse_rows(other, apart > 0.01 * labels.std(), name, path, problem)
    if RATING_SCALE_COLUMN in first or scale_column(name) in first:
        notes.append("The ratings are mapped from their scale to [-1, 1], as a sweep scores them.")
    predictions = [_numbers(table, name + PREDICTED, path) for table, path in tables]
    return labels.to_numpy()[:, None], np.stack(predictions, axis=1)[..., None]


def read_clips(path: Path, required: Sequence[str], encoding: str | None) -> pd.DataFrame:
    """A table with a row a clip, as text and in the order of its ids. The index has the rows' numbers."""
    likely = [*required, *KNOWN_NAMES, *(target + PREDICTED for target in DEFAULT_TARGETS)]
    table = read_table(path, likely=likely, encoding=encoding)
    for column in table.columns[:1]:
        is_summary = table[column].tail(1).str.fullmatch(_SUMMARY_ROW, case=False)
        refuse_rows(table, is_summary, column, path, "starts a summary row, not a clip. Remove that row.")
    # `sex` beside `sex_pred` is a target, and keeps its name.
    others = table.drop(columns=[name for name in table if name + PREDICTED in table])
    roles = ["id", "speaker", "gender", *(name for name in DEFAULT_TARGETS if name + PREDICTED in table)]
    table = with_roles(
        table, guessed_columns(others, roles, path, lambda guess: _refuse_repeats(guess, path))
    )
    require_columns(table, required, path)
    if "id" not in table:
        return table
    if required:
        refuse_rows(table, table["id"].isna(), "id", path, "is empty, but tables are matched by it.")
    _refuse_repeats(table, path)
    # This lines the tables up, and keeps the rows' order out of the intervals.
    return table.sort_values("id", kind="stable")


def _refuse_repeats(table: pd.DataFrame, path: Path) -> None:
    if "id" in table:
        problem = "is also in an earlier row. Give each clip one row, and each seed its own file."
        refuse_rows(table, table["id"].duplicated() & table["id"].notna(), "id", path, problem)


def _targets(table: pd.DataFrame, path: Path) -> tuple[list[str], list[str]]:
    predicted = [name.removesuffix(PREDICTED) for name in table if name.endswith(PREDICTED)]
    named = list(dict.fromkeys([*(name for name in DEFAULT_TARGETS if name in table), *predicted]))
    targets = [name for name in named if name in table and name in predicted]
    if not targets:
        raise UserError(
            f"{path} has no label beside its prediction; its header has: {', '.join(table)[:300]!r}. "
            f"Give it columns such as valence and valence{PREDICTED}."
        )
    if MEAN in targets:
        raise UserError(f"{path}: a target named '{MEAN}' would hide the mean over the targets. Rename it.")
    return targets, [
        f"{name} is left out: it needs both {name} and {name}{PREDICTED}."
        for name in named
        if name not in targets
    ]


def _numbers(table: pd.DataFrame, name: str, path: Path) -> pd.Series:
    """In [-1, 1], in the rows that name their rating scale. Codes for missing ratings are refused."""
    own = scale_column(name.removesuffix(PREDICTED))
    column = own if own in table else RATING_SCALE_COLUMN
    values, stated = numbers(table, name, path), optional_column(table, column)
    refuse_codes(table, values[stated.isna()], path, column)
    for text, rows in stated.groupby(stated).groups.items():
        try:
            labels = Scale.parse(text).to_labels(values[rows])
        except ValueError:
            refuse_rows(table, stated == text, column, path, "is no scale like `1 to 7`.")
        is_wrong = is_missing_code(values[rows]) & (labels.abs() > 1)
        # A model may overshoot the scale. Labels do so only a little, as some of IEMOCAP's do,
        # unless the scale is a target's own, which may be just the range of a model's training labels.
        if column == RATING_SCALE_COLUMN and not name.endswith(PREDICTED):
            is_wrong |= labels.abs() > _FURTHEST_LABEL
        problem = f"is outside the scale of {text}. If it stands for a missing rating, empty the cell."
        refuse_rows(table, is_wrong, name, path, problem)
        values[rows] = labels
    return values


def _require_ids(table: pd.DataFrame, path: Path, other: pd.DataFrame, other_path: Path) -> None:
    absent = pd.Series(pd.Index(other["id"]).get_indexer(table["id"]) < 0, table.index)
    refuse_rows(table, absent, "id", path, f"is not in {other_path}. Give every table the same clips.")
