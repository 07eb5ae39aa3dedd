"""The scale that a corpus's raters used. Manifests hold labels in [-1, 1], and name the scale beside them."""

import math
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import pandas as pd

SCALE_COLUMN = "label_scale"
RATING_SCALE_COLUMN = "rating_scale"
"""In a table of predictions, whose values are on that scale, unlike a manifest's."""

Values = TypeVar("Values", np.ndarray, pd.Series, pd.DataFrame)


@dataclass(frozen=True)
class Scale:
    lowest: float = -1
    highest: float = 1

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

    def to_labels(self, ratings: Values) -> Values:
        return (2 * ratings - self.lowest - self.highest) / (self.highest - self.lowest)

    def to_ratings(self, labels: Values) -> Values:
        return (labels * (self.highest - self.lowest) + self.lowest + self.highest) / 2
