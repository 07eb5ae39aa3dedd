"""From users' tables to arrays on a scale of -1 to 1, and back."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from evenvoice.audit.classes import read_probabilities
from evenvoice.audit.inputs import read_clips
from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.manifest import optional_column
from evenvoice.corpora.scales import RATING_SCALE_COLUMN, Scale, refuse_codes, scale_column
from evenvoice.corpora.spellings import class_names
from evenvoice.corpora.tables import numbers, refuse_rows, require_columns
from evenvoice.corpora.targets import PREDICTED, Target, Targets
from evenvoice.errors import UserError
from evenvoice.locations import NamedFrame
from evenvoice.store.outputs import Layout

MARK = "calibrated_by"
"""The last column of a calibrated table. It says how the voices were told apart."""
CALIBRATED = Layout.of_csv("table of `calibrate`", lambda columns: columns[-1] == MARK)

# Where no scale is stated, it is only the range of the validation table, which other clips may pass.
_FURTHEST_MEDIAN = 1.25
_PLAIN_NUMBER = r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-][0-9]+)?"


def stated_scale(cells: pd.DataFrame, name: str, path: Path) -> Scale | None:
    """The scale that a table states for a rating. One model has one scale, so all rows must agree."""
    column = _scale_column(cells, name)
    stated = optional_column(cells, column)
    if stated.isna().all():
        return None
    first = stated.dropna().iloc[0]
    refuse_rows(cells, stated != first, column, path, f"is not {first!r}, as in other rows. Give one scale.")
    try:
        return Scale.parse(first)
    except ValueError as error:
        raise UserError(f"{path}: {column} {first[:80]!r} is no scale like `1 to 7`.") from error


def refuse_calibrated(cells: pd.DataFrame, path: Path) -> None:
    if MARK in cells:
        raise UserError(f"{path} is calibrated already: it has {MARK}. Give the model's own predictions.")


def _scale_column(cells: pd.DataFrame, name: str) -> str:
    return scale_column(name) if scale_column(name) in cells else RATING_SCALE_COLUMN


def _classes_like(given: pd.Series, classes: np.ndarray) -> pd.Series:
    """Classes that were numbers or booleans stay so, and a clip without probabilities keeps its own."""
    found = pd.Series(classes, dtype=object)
    if given.dtype.kind in "biuf":
        with suppress(ValueError):
            found = found.map({name: json.loads(name.lower()) for name in found.dropna().unique()})
    return pd.Series(np.where(found.isna(), given.astype(object), found), given.index).infer_objects()


@dataclass(frozen=True)
class Clips:
    """A table with a row a clip, in the order in which it was given."""

    path: Path
    cells: pd.DataFrame

    @classmethod
    def read(cls, path: Path, encoding: str | None, required: Sequence[str] = ()) -> Self:
        cells = read_clips(path, required, encoding).sort_index()
        refuse_calibrated(cells, path)
        if cells.empty:
            raise UserError(f"{path} has no rows.")
        return cls(path, cells)

    def predicted(self, targets: Targets) -> Targets:
        """Those of the targets that the table has predictions for."""
        present = Targets(target for target in targets if target.name + PREDICTED in self.cells)
        if not present:
            require_columns(self.cells, [target.name + PREDICTED for target in targets], self.path)
        return present

    def predictions(self, targets: Targets) -> np.ndarray:
        """Clips × outputs, with NaN for what the table lacks."""
        values = np.full((len(self.cells), len(targets.outputs)), np.nan)
        for target in self.predicted(targets):
            if target.classes:
                require_columns(self.cells, self._probability_columns(target), self.path)
                values[:, targets.places[target]] = read_probabilities(self.cells, self.path, target)
            else:
                values[:, targets.places[target]] = self._ratings(target.name + PREDICTED, target)
        return values

    def labels(self, targets: Targets) -> np.ndarray:
        """Clips × outputs, with NaN for what the table lacks."""
        if not (present := targets.among(self.cells.columns)):
            require_columns(self.cells, targets.names, self.path)
        values = np.full((len(self.cells), len(targets.outputs)), np.nan)
        for target in present:
            if target.classes:
                names = class_names(self.cells[target.name])
                own = target.labels(names)
                problem = f"is none of the classes {', '.join(target.classes)}."
                refuse_rows(self.cells, names.notna() & np.isnan(own[:, 0]), target.name, self.path, problem)
            else:
                own = self._ratings(target.name, target)
            values[:, targets.places[target]] = own
        return values

    def with_predictions(self, targets: Targets, values: np.ndarray, added: dict[str, Any]) -> pd.DataFrame:
        """The table with these predictions in the place of its own. A DataFrame keeps all else as it is."""
        values, columns = targets.with_probabilities(values), dict[str, Any]()
        for target in self.predicted(targets):
            columns |= target.columns(values[:, targets.places[target]])
        if not isinstance(self.path, NamedFrame):
            table = pd.DataFrame({name: self._typed(name) for name in self.cells}).reset_index(drop=True)
        else:
            table = self.path.frame.iloc[self.cells.index - 1].copy()
        spellings = {column_name(str(name)): name for name in table}
        for name, column in columns.items():
            if (own := spellings.get(name)) is not None:
                table[own] = _classes_like(table[own], column) if column.dtype == object else column
        return table.assign(**added)

    def _typed(self, name: str) -> pd.Series:
        """Numbers become numbers again, since a negative one as text would be escaped.

        Names stay text: `007`, `12e3`, or `1.10` beside `1.1`.
        """
        column, filled = self.cells[name], self.cells[name].dropna()
        is_rating = name + PREDICTED in self.cells or name.endswith(PREDICTED)
        if name not in ("id", "speaker") and (is_rating or filled.str.fullmatch(_PLAIN_NUMBER).all()):
            with suppress(UserError):
                values = numbers(self.cells, name, self.path)
                if values.notna().any() and (is_rating or values.nunique() == filled.nunique()):
                    return values if filled.str.contains("[.,eE]").any() else values.astype("Int64")
        return column

    def _probability_columns(self, target: Target) -> list[str]:
        """With two classes, a table often has the probability of only one."""
        present = [name for name in target.probability_columns if name in self.cells]
        return present if len(present) == len(target.classes) - 1 else target.probability_columns

    def _ratings(self, column: str, target: Target) -> np.ndarray:
        ratings, stated = (
            numbers(self.cells, column, self.path),
            stated_scale(self.cells, target.name, self.path),
        )
        if stated and stated != target.scale and not target.scale.is_guess:
            raise UserError(
                f"{self.path} has {target.name} on a scale of {stated}, and the calibration is for "
                f"{target.scale}. Give the predictions of one model, on one scale."
            )
        scaled = target.scale.to_labels(ratings)
        if (is_far := scaled.abs() > _FURTHEST_MEDIAN).any():
            if abs(scaled.median()) > _FURTHEST_MEDIAN and ratings.count() > 1:
                raise UserError(
                    f"{self.path}: most of {column} lies outside {target.scale}, which the calibration is "
                    "for. Give the predictions of one model, on one scale."
                )
            refuse_codes(self.cells, ratings, self.path, _scale_column(self.cells, target.name))
            problem = f"is far outside {target.scale}. If it stands for a missing rating, empty the cell."
            is_wrong = is_far if column == target.name and not target.scale.is_guess else scaled.abs() > 3
            refuse_rows(self.cells, is_wrong, column, self.path, problem)
        return scaled.to_numpy()[:, None]
