"""Categories in a table of predictions: `X`, `X_pred`, and optionally `X_prob_CLASS` for each class."""

from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.corpora.labels import holds_text
from evenvoice.corpora.manifest import optional_column
from evenvoice.corpora.scales import CATEGORIES, scale_column
from evenvoice.corpora.spellings import class_names
from evenvoice.corpora.tables import numbers, refuse_rows
from evenvoice.corpora.targets import MOST_CLASSES, PREDICTED, PROBABILITY, Target, distinct_classes
from evenvoice.errors import UserError

# Rounded probabilities can tie. This much more goes to the class that the table predicts.
_TIE_BREAK = 1e-9


def holds_classes(table: pd.DataFrame, name: str) -> bool:
    is_declared = optional_column(table, scale_column(name)).str.lower().eq(CATEGORIES).any()
    is_text = holds_text(table[name]) and holds_text(table[name + PREDICTED])
    return bool(is_declared or is_text or _probable_classes(table, name))


def read_classes(
    tables: list[tuple[pd.DataFrame, Path]], name: str, notes: list[str]
) -> tuple[Target, np.ndarray, np.ndarray]:
    """The target, its labels as clips × classes, and its probabilities as clips × tables × classes."""
    (first, first_path), *others = tables
    labelled = class_names(first[name])
    predicted = [class_names(table[name + PREDICTED]) for table, _ in tables]
    probable = [pd.Series(_probable_classes(table, name), dtype="str") for table, _ in tables]
    target = Target(name, classes=distinct_classes(pd.concat([labelled, *predicted, *probable])))
    if not 2 <= len(target.classes) <= MOST_CLASSES:
        raise UserError(
            f"{first_path}: {name} has {len(target.classes):,} classes, and needs from 2 to {MOST_CLASSES}. "
            f"If it is no target, remove {name}{PREDICTED}."
        )
    labels = target.labels(labelled)
    if not np.nansum(labels, 0) @ sum(np.nansum(target.labels(own), 0) for own in predicted):
        notes.append(f"{name} and {name}{PREDICTED} have no class in common. Are both spelt alike?")
    for other, path in others:
        if name in other:
            differs = np.abs(target.labels(class_names(other[name])) - labels).max(1) > 0
            problem = f"is not the label in {first_path}. Compare models on the same labels."
            refuse_rows(other, pd.Series(differs, other.index), name, path, problem)
    probabilities = [
        _probabilities(table, path, target, target.labels(own), notes)
        for (table, path), own in zip(tables, predicted, strict=True)
    ]
    return target, labels, np.stack(probabilities, axis=1)


def _probable_classes(table: pd.DataFrame, name: str) -> list[str]:
    prefix = name + PROBABILITY
    return [column.removeprefix(prefix) for column in table if column.startswith(prefix)]


def read_probabilities(table: pd.DataFrame, path: Path, target: Target) -> np.ndarray:
    """Clips × classes, from a table that has the column of at least one class."""
    given = {name: numbers(table, name, path) for name in target.probability_columns if name in table}
    for name, values in given.items():
        refuse_rows(table, (values < 0) | (values > 1), name, path, "is no probability. Give 0 to 1.")
    # With two classes, a table often has one column. A model that lacks a class leaves it nothing.
    rest = (1 - pd.DataFrame(given).sum(axis=1)).clip(0) / max(len(target.classes) - len(given), 1)
    return np.column_stack([given.get(name, rest) for name in target.probability_columns])


def _probabilities(
    table: pd.DataFrame, path: Path, target: Target, predicted: np.ndarray, notes: list[str]
) -> np.ndarray:
    """Without its own, a table gives the predicted class a probability of 1."""
    if not any(name in table for name in target.probability_columns):
        return predicted
    probabilities = read_probabilities(table, path, target) + _TIE_BREAK * predicted
    is_whole = ~np.isnan(probabilities).any(axis=1)
    if differing := np.count_nonzero((probabilities.argmax(1) != predicted.argmax(1))[is_whole]):
        notes.append(
            f"{target.name}{PREDICTED} is not the likeliest class in {differing:,} rows of {path}, "
            "so its probabilities are not used: each predicted class counts as certain."
        )
        return predicted
    return probabilities
