"""What a model predicts. This one description of a target serves training, scoring, the audit and bundles.

Inside evenvoice, labels and predictions are arrays with a column for each *output*. A rating is one output,
mapped from its scale to [-1, 1]. Categories have an output for each class: its probability as a prediction,
and 1 or 0 as a label. NaN stands for a missing label.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np
import pandas as pd

from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.scales import Scale

PREDICTED, PROBABILITY = "_pred", "_prob_"
"""In a table of predictions, as in `emotion_pred` and `emotion_prob_anger`."""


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
    def about(self) -> str:
        return f"one of {', '.join(self.classes)}" if self.classes else f"on a scale of {self.scale}"

    def labels(self, cells: pd.Series) -> np.ndarray:
        """Clips × outputs, from a column of labels in [-1, 1] or of classes."""
        if not self.classes:
            return cells.to_numpy(np.float64)[:, None]
        codes = pd.Index(self.classes).get_indexer(pd.Index(cells))[:, None]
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

    def labels(self, clips: pd.DataFrame) -> np.ndarray:
        return np.hstack([target.labels(clips[target.name]) for target in self])

    def with_probabilities(self, adjusted: np.ndarray) -> np.ndarray:
        """Adjusted predictions, with each target's classes made probabilities again."""
        adjusted = adjusted.copy()
        for place in self.categories.values():
            own = adjusted[..., place].clip(np.finfo(np.float32).tiny)
            adjusted[..., place] = own / own.sum(-1, keepdims=True)
        return adjusted
