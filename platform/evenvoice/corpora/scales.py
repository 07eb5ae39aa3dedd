"""The scale that a corpus's raters used, and the columns in which tables state it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from evenvoice.corpora.missing import is_missing_code
from evenvoice.corpora.tables import refuse_rows

SCALE_COLUMN = "label_scale"
"""In a manifest: the raters' scale for the default targets, whose labels are in [-1, 1] all the same."""
RATING_SCALE_COLUMN = "rating_scale"
"""In a table of predictions, whose ratings are all on that scale."""
CATEGORIES = "categories"
"""What a `scale_column` says of a target that has classes."""


def scale_column(target: str) -> str:
    """The column that states the scale on which one target's column is written."""
    return f"scale_of_{target}"


@dataclass(frozen=True)
class Scale:
    lowest: float = -1
    highest: float = 1
    is_guess: bool = field(default=False, compare=False)
    """Whether nobody stated it, and it is only the range of some labels."""

    def __post_init__(self) -> None:
        if not -math.inf < self.lowest < self.highest < math.inf:
            raise ValueError("a scale runs from its lowest rating to its highest")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError unless the text is like `1 to 7`. A spreadsheet would turn `1-7` into a date."""
        lowest, highest = text.lower().split("to")
        return cls(float(lowest), float(highest))

    def __str__(self) -> str:
        return f"{self.lowest:g} to {self.highest:g}"

    def to_labels[Values: (np.ndarray, pd.Series, pd.DataFrame)](self, ratings: Values) -> Values:
        return (2 * ratings - self.lowest - self.highest) / (self.highest - self.lowest)

    def to_ratings[Values: (np.ndarray, pd.Series, pd.DataFrame)](self, labels: Values) -> Values:
        return (labels * (self.highest - self.lowest) + (self.lowest + self.highest)) / 2


def refuse_codes(table: pd.DataFrame, ratings: pd.Series, path: Path, scale_column: str) -> None:
    """Refuse the `ratings` of a table's column that stand for a missing one."""
    problem = (
        "is far from the other ratings, like a code for a missing one. Empty such cells. "
        f"If they are true ratings, state their scale, such as `0 to 100`, in a column {scale_column}."
    )
    refuse_rows(table, is_missing_code(ratings), str(ratings.name), path, problem)
