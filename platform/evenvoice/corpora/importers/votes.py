"""Listeners' votes for categories, as a manifest's columns."""

import pandas as pd

from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.scales import CATEGORIES, Scale, scale_column

EMOTION = "emotion"


def category_columns(target: str, classes: pd.Series) -> dict[str, pd.Series | str]:
    return {target: classes.astype("str"), scale_column(target): CATEGORIES}


def majority(votes: pd.DataFrame) -> pd.Series:
    """From counts with a column a class: the class that has more votes than any other, or NaN."""
    is_top = votes.eq(votes.max(axis="columns"), axis="index") & (votes > 0)
    return is_top.idxmax(axis="columns").where(is_top.sum(axis="columns") == 1).astype("str")


def share_columns(votes: pd.DataFrame, target: str = EMOTION) -> dict[str, pd.Series | str]:
    """Each class's share of the votes, as a rating from 0 to 1 in a column such as `votes_anger`."""
    columns: dict[str, pd.Series | str] = {}
    for name, shares in votes.div(votes.sum(axis="columns"), axis="index").items():
        column = f"{target}_votes_{column_name(str(name))}".removeprefix(f"{EMOTION}_")
        columns |= {column: shares, scale_column(column): str(Scale(0, 1))}
    return columns
