"""What a model predicts. This one description of a target serves training, scoring, the audit and bundles.

Inside evenvoice, labels and predictions are arrays with a column for each *output*. A rating is one output,
mapped from its scale to [-1, 1]. Categories have an output for each class: its probability as a prediction,
and 1 or 0 as a label. NaN stands for a missing label.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby
from typing import Self

import numpy as np
import pandas as pd

from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.scales import CATEGORIES, Scale

MOST_CLASSES = 100
PREDICTED, PROBABILITY = "_pred", "_prob_"
"""In a table of predictions, as in `emotion_pred` and `emotion_prob_anger`."""


def is_prediction(column: str) -> bool:
    return column.endswith(PREDICTED) or PROBABILITY in column


@dataclass(frozen=True)
class Target:
    name: str
    scale: Scale = field(default_factory=Scale)
    """Of a rating."""
    classes: tuple[str, ...] = ()
    """Empty for a rating."""

    @property
    def outputs(self) -> list[str]:
        return [f"{self.name}_{column_name(one)}" for one in self.classes] or [self.name]

    @property
    def probability_columns(self) -> list[str]:
        return [f"{self.name}{PROBABILITY}{column_name(one)}" for one in self.classes]

    @property
    def stated_scale(self) -> str:
        """As a table states it, in the target's `scale_column`."""
        return CATEGORIES if self.classes else str(self.scale)

    def on_own_scale(self, labels: pd.Series) -> pd.Series:
        # Rounding gives back a rating of 3 as it was written, not as 2.9999999999999996.
        return labels if self.classes or self.scale == Scale() else self.scale.to_ratings(labels).round(12)

    def labels(self, cells: pd.Series) -> np.ndarray:
        """Clips × outputs, from a column of labels in [-1, 1] or of classes. An unknown class is missing."""
        if not self.classes:
            return cells.to_numpy(np.float64)[:, None]
        places = {column_name(one): at for at, one in enumerate(self.classes)}
        found, spellings = pd.factorize(cells)
        codes = np.array([*(places.get(column_name(one), -1) for one in spellings), -1])[found, None]
        return np.where(codes < 0, np.nan, codes == np.arange(len(self.classes)))

    def columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """This target's predictions, as clips × outputs, as the columns of a table and on its own scale."""
        if not self.classes:
            return {self.name + PREDICTED: self.scale.to_ratings(predictions[:, 0])}
        likeliest = np.array(self.classes, object)[predictions.argmax(1)]
        likeliest[np.isnan(predictions[:, 0])] = None
        return {self.name + PREDICTED: likeliest} | dict(
            zip(self.probability_columns, predictions.T, strict=True)
        )


def distinct_classes(cells: pd.Series) -> tuple[str, ...]:
    """In order, each in its most frequent spelling. `Anger` and `anger` are one class."""
    spellings = {
        column_name(one): one for one in cells.value_counts().sort_index().sort_values(kind="stable").index
    }
    keys = sorted(spellings, key=lambda key: (int(key) if re.fullmatch("-?[0-9]+", key) else math.inf, key))
    return tuple(spellings[key] for key in keys)


class Targets(tuple[Target, ...]):
    """A model's targets, in the order of their outputs.

    >>> targets = Targets([Target("stress", Scale(0, 40)), Target("mood", classes=("calm", "tense"))])
    >>> targets.outputs
    ['stress', 'mood_calm', 'mood_tense']
    >>> float(targets.mean(np.array([1.0, 0.0, 0.5])))
    0.625
    """

    @classmethod
    def of(
        cls,
        names: Iterable[str],
        scales: Mapping[str, Scale] | None = None,
        classes: Mapping[str, Sequence[str]] | None = None,
    ) -> Self:
        """From the form in which run folders and bundles store them."""
        scales, classes = scales or {}, classes or {}
        return cls(Target(name, scales.get(name, Scale()), tuple(classes.get(name, ()))) for name in names)

    @property
    def names(self) -> list[str]:
        return [target.name for target in self]

    @property
    def scales(self) -> dict[str, Scale]:
        return {target.name: target.scale for target in self if not target.classes}

    @property
    def classes(self) -> dict[str, tuple[str, ...]]:
        return {target.name: target.classes for target in self if target.classes}

    @cached_property
    def outputs(self) -> list[str]:
        return [output for target in self for output in target.outputs]

    @cached_property
    def places(self) -> dict[Target, slice]:
        """Where each target is among the outputs."""
        ends = accumulate(len(target.outputs) for target in self)
        return {one: slice(end - len(one.outputs), end) for one, end in zip(self, ends, strict=True)}

    @property
    def categories(self) -> dict[Target, slice]:
        return {target: place for target, place in self.places.items() if target.classes}

    @property
    def about(self) -> str:
        """In words, with neighbours of one scale together."""
        phrases = []
        for (scale, classes), alike in groupby(self, lambda target: (target.scale, target.classes)):
            kind = f"as one of {', '.join(classes)}" if classes else f"on a scale of {scale}"
            phrases.append(f"{', '.join(target.name for target in alike)} {kind}")
        return "; ".join(phrases)

    def of_outputs(self, names: Collection[str]) -> np.ndarray:
        """A mask of the outputs of these targets."""
        return np.array([target.name in names for target in self for _ in target.outputs])

    def among(self, names: Collection[str]) -> Self:
        return type(self)(target for target in self if target.name in names)

    def by_target(self, values: np.ndarray) -> np.ndarray:
        """From a figure for each output, on the last axis, to one for each target.

        Categories have the mean of the classes for which it is defined, since a test set may lack some.
        """
        means = []
        for place in self.places.values():
            own = values[..., place]
            with np.errstate(invalid="ignore"):
                means.append(np.nansum(own, -1) / (~np.isnan(own)).sum(-1, dtype=own.dtype))
        return np.stack(means, axis=-1)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Over the outputs, on the last axis. Each target counts once, however many classes it has."""
        return self.by_target(values).mean(-1)

    def named(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """A figure for each output, on the last axis, under the names of the targets and of their classes."""
        pairs = (self.names, self.by_target(values)), (self.outputs, values)
        return {name: own[..., at] for names, own in pairs for at, name in enumerate(names)}

    def labels(self, clips: pd.DataFrame) -> np.ndarray:
        return np.hstack([target.labels(clips[target.name]) for target in self])

    def with_probabilities(self, adjusted: np.ndarray) -> np.ndarray:
        """Adjusted predictions, with each target's classes made probabilities again."""
        adjusted = adjusted.copy()
        for place in self.categories.values():
            own = adjusted[..., place].clip(np.finfo(np.float32).tiny)
            adjusted[..., place] = own / own.sum(-1, keepdims=True)
        return adjusted
