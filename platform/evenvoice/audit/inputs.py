"""From users' tables of predictions to arrays, with a note on whatever is left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.audit.estimates import MEAN
from evenvoice.corpora.columns import KNOWN_NAMES, guessed_columns, with_roles
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.manifest import optional_column
from evenvoice.corpora.missing import is_missing_code
from evenvoice.corpora.scales import RATING_SCALE_COLUMN, Scale, refuse_codes
from evenvoice.corpora.tables import numbers, read_table, refuse_rows, require_columns
from evenvoice.errors import UserError

PREDICTED = "_pred"
_FURTHEST_LABEL = 1.25
_SUMMARY_ROW = r"(grand )?(totals?|sum|mean|average):?"


@dataclass(frozen=True)
class PredictionTables:
    labels: pd.DataFrame
    """A column a target. NaN where a clip lacks the label, or any table's prediction."""
    predictions: np.ndarray
    """Clips × tables × targets."""
    columns: pd.DataFrame
    """The first table's other columns, as text."""
    notes: list[str]


def read_predictions(paths: Sequence[Path], encoding: str | None = None) -> PredictionTables:
    """Read tables of the same clips, in any row order. The first gives the targets and the groups."""
    first = _read(paths[0], ["id"] if paths[1:] else [], encoding)
    targets, notes = _targets(first, paths[0])
    predicted = [target + PREDICTED for target in targets]
    labels = _numbers(first, targets, paths[0])
    tables = [_numbers(first, predicted, paths[0]).to_numpy()]
    for path in paths[1:]:
        other = _read(path, ["id", *predicted], encoding)
        _require_ids(first, paths[0], other, path)
        _require_ids(other, path, first, paths[0])
        for target in other.columns.intersection(targets):
            apart = (_numbers(other, [target], path)[target] - labels[target].to_numpy()).abs()
            problem = f"is not the label in {paths[0]}. Compare models on the same labels."
            refuse_rows(other, apart > 0.01 * labels[target].std(), target, path, problem)
        tables.append(_numbers(other, predicted, path).to_numpy())
    predictions = np.stack(tables, axis=1)
    if RATING_SCALE_COLUMN in first:
        notes.append("The ratings are mapped from their scale to [-1, 1], as a sweep scores them.")
    labels = labels.mask(np.isnan(predictions).any(axis=1))

    for target, missing in labels.isna().sum().items():
        if missing:
            notes.append(f"{target} leaves out {missing:,} of {len(labels):,} clips: no label or prediction.")
    usable = (labels.count() > 1).to_numpy()
    if not usable.any():
        raise UserError(
            f"{paths[0]} has fewer than two clips with both a label and its prediction. Add some."
        )
    labels, predictions = labels.loc[:, usable], predictions[..., usable]
    scored = labels.notna().any(axis=1).to_numpy()
    numeric = [name for name in first if name.endswith(PREDICTED) or name + PREDICTED in first]
    columns = first.drop(columns=[*numeric, *DEFAULT_TARGETS], errors="ignore")
    return PredictionTables(labels[scored], predictions[scored], columns[scored], notes)


def _read(path: Path, required: Sequence[str], encoding: str | None) -> pd.DataFrame:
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


def _numbers(table: pd.DataFrame, columns: Sequence[str], path: Path) -> pd.DataFrame:
    """In [-1, 1], in the rows that name their rating scale. Codes for missing ratings are refused."""
    values = pd.DataFrame({name: numbers(table, name, path) for name in columns})
    stated = optional_column(table, RATING_SCALE_COLUMN)
    for name in columns:
        refuse_codes(table, values[name][stated.isna()], path, RATING_SCALE_COLUMN)
    for text, rows in stated.groupby(stated).groups.items():
        try:
            labels = Scale.parse(text).to_labels(values.loc[rows])
        except ValueError:
            refuse_rows(table, stated == text, RATING_SCALE_COLUMN, path, "is no scale like `1 to 7`.")
        for name in columns:
            # A model may overshoot the scale. Labels do so only a little, as some of IEMOCAP's do.
            is_code = is_missing_code(values.loc[rows, name]) & (labels[name].abs() > 1)
            is_wrong = (
                is_code if name.endswith(PREDICTED) else is_code | (labels[name].abs() > _FURTHEST_LABEL)
            )
            problem = f"is outside the scale of {text}. If it stands for a missing rating, empty the cell."
            refuse_rows(table, is_wrong, name, path, problem)
        values.loc[rows] = labels
    return values


def _require_ids(table: pd.DataFrame, path: Path, other: pd.DataFrame, other_path: Path) -> None:
    absent = pd.Series(pd.Index(other["id"]).get_indexer(table["id"]) < 0, table.index)
    refuse_rows(table, absent, "id", path, f"is not in {other_path}. Give every table the same clips.")
