"""A manifest's label columns, checked and typed.

A column X of ratings is on the scale that the column `scale_of_X` states, such as `0 to 40`. That column says
`categories` where X holds classes. Without it, text is classes, and numbers are ratings of any size.
Only the default targets are then in [-1, 1], and `label_scale` may name the scale that their raters used.
"""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from evenvoice.corpora.columns import present_name
from evenvoice.corpora.missing import NO_VALUE
from evenvoice.corpora.scales import CATEGORIES, SCALE_COLUMN, Scale, refuse_codes, scale_column
from evenvoice.corpora.spellings import class_names
from evenvoice.corpora.tables import NUMBER, numbers, refuse_rows

DEFAULT_TARGETS = ("valence", "arousal", "dominance")


def label_columns(table: pd.DataFrame) -> list[str]:
    """The columns that are labels whether or not a run names them."""
    return [name for name in table if name in DEFAULT_TARGETS or scale_column(name) in table]


def typed_labels(
    table: pd.DataFrame,
    path: Path,
    scale: Scale | None = None,
    targets: Collection[str] = (),
    categories: Collection[str] = (),
) -> dict[str, pd.Series | str]:
    """The label columns of a table of text, ratings as floats, with the columns that state their scales.

    `targets` names further label columns, and `categories` those whose numbers are classes.
    `scale` is that of the ratings for which the table states none.
    """
    coded = {present_name(table, name) for name in categories}
    named = coded | {present_name(table, name) for name in targets}
    columns: dict[str, pd.Series | str] = {}
    for name in dict.fromkeys([*label_columns(table), *filter(named.__contains__, table)]):
        stated = stated_scales(table, scale_column(name), path)
        is_text = name in named and stated.isna().all() and holds_text(table[name])
        if name in coded or is_text or stated.eq(CATEGORIES).any():
            columns |= {name: class_names(table[name]), scale_column(name): CATEGORIES}
            continue
        if scale and name not in DEFAULT_TARGETS:
            stated = stated.fillna(str(scale))
        columns[name] = _ratings(table, name, stated, path, scale)
        if stated.notna().any():
            columns[scale_column(name)] = stated
    if scale and any(name in columns and scale_column(name) not in columns for name in DEFAULT_TARGETS):
        columns[SCALE_COLUMN] = str(scale)
    elif SCALE_COLUMN in table:
        columns[SCALE_COLUMN] = stated_scales(table, SCALE_COLUMN, path)
    return columns


def unit_labels(clips: pd.DataFrame, name: str, assumed: Scale) -> pd.Series:
    """A typed column of ratings, mapped to [-1, 1] from each row's stated scale, or else from `assumed`.

    A guessed scale says nothing about how it relates to a stated one, so the numbers then count as they are.
    """
    if assumed.is_guess:
        return assumed.to_labels(clips[name])
    labels = clips[name].copy() if name in DEFAULT_TARGETS else assumed.to_labels(clips[name])
    for text, own in clips[name].groupby(clips[scale_column(name)]) if scale_column(name) in clips else ():
        labels[own.index] = Scale.parse(str(text)).to_labels(own)
    return labels


def holds_text(cells: pd.Series) -> bool:
    """Whether most of the filled cells are no numbers. A few such cells among numbers are mistakes."""
    counts = cells.value_counts()
    words = pd.Series(counts.index, dtype="str").str.lower().str.replace("−", "-")
    is_number, is_empty = words.str.fullmatch(NUMBER).to_numpy(), words.isin(NO_VALUE).to_numpy()
    return bool(counts[~is_number & ~is_empty].sum() > counts[is_number].sum())


def stated_scales(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    """A column of scales in their one spelling. It is all NaN if the table lacks it."""
    if column not in table:
        return pd.Series(index=table.index, dtype="str")
    cells, names = table[column], {}
    may_be_categories = column.startswith(scale_column(""))
    for cell in cells.dropna().unique():
        try:
            is_categories = may_be_categories and cell.lower() == CATEGORIES
            names[cell] = CATEGORIES if is_categories else str(Scale.parse(cell))
        except ValueError:
            other = f", or `{CATEGORIES}`" * may_be_categories
            problem = f"is not a scale. Write the lowest and the highest rating like `1 to 7`{other}."
            refuse_rows(table, cells == cell, column, path, problem)
    return cells.map(names).astype("str")


def _ratings(table: pd.DataFrame, name: str, stated: pd.Series, path: Path, scale: Scale | None) -> pd.Series:
    ratings = numbers(table, name, path)
    spread = f"the column runs from {ratings.min():g} to {ratings.max():g}"

    def refuse_outside(own: pd.Series, bounds: Scale, problem: str = "") -> None:
        problem = problem or (
            f"is outside the scale of {bounds}; {spread}. Correct the scale, or correct or empty the cell."
        )
        refuse_rows(table, (own < bounds.lowest) | (own > bounds.highest), name, path, problem)

    for text, own in ratings.groupby(stated):
        refuse_outside(own, Scale.parse(str(text)))
    unstated = ratings[stated.isna()]
    if name not in DEFAULT_TARGETS:
        refuse_codes(table, unstated, path, scale_column(name))
    elif scale:
        refuse_outside(unstated, scale)
        return ratings.mask(stated.isna(), scale.to_labels(ratings).clip(-1, 1))
    else:
        problem = (
            f"is outside [-1, 1]; {spread}. "
            "Give the raters' scale to `evenvoice import table`, such as `--scale 1 7`, "
            f"or write it like `1 to 7` in a column {scale_column(name)}. Empty the cells of missing ratings."
        )
        refuse_outside(unstated, Scale(), problem)
        if SCALE_COLUMN not in table:
            refuse_codes(table, unstated, path, SCALE_COLUMN)
    return ratings
