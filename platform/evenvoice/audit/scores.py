"""A model's accuracy and discrimination, beside the figures that say how to read them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from evenvoice.audit.clips import AuditedClips
from evenvoice.audit.estimates import ByTarget, by_target
from evenvoice.corpora.targets import Targets
from evenvoice.metrics.classification import confusion
from evenvoice.metrics.discrimination import Groups
from evenvoice.metrics.resampling import permutation_floor, residual_floor


@dataclass(frozen=True)
class Discrimination:
    """By one column."""

    groups: int
    left_out: int
    """The groups with too few clips."""
    predictions: ByTarget
    labels: ByTarget
    """What a perfect model would score."""
    floor: ByTarget
    """What these predictions would score if the groups were dealt at random."""
    residuals: ByTarget
    """Of prediction − label: 0 for a perfect model, and not lowered to 0 by shrinking."""
    residual_floor: ByTarget
    """What the residuals would score by sampling noise alone, if the model had no bias for any group."""


@dataclass(frozen=True)
class Scores:
    ccc: ByTarget
    """For a class, between its probability and whether a clip is of it."""
    uar: ByTarget
    """For categories: the mean of the classes' recalls, which are under the classes' names. Else empty."""
    spread: ByTarget
    """The predictions' standard deviation over the labels'."""
    discrimination: dict[str, Discrimination]


def score(clips: AuditedClips, predictions: np.ndarray, columns: Iterable[str]) -> Scores:
    moments, categories = clips.moments(predictions), Targets(clips.targets.categories)
    return Scores(
        ccc=by_target(moments.ccc(), clips.targets),
        uar=by_target(clips.recall(predictions), categories) if categories else {},
        spread=by_target(moments.spread(), clips.targets),
        discrimination={column: _discrimination(clips, predictions, column) for column in columns},
    )


def confusions(clips: AuditedClips, predictions: np.ndarray) -> dict[str, pd.DataFrame]:
    """For each target of categories, how many clips of a class (rows) are taken for a class (columns).

    The counts are means over the seeds.
    """
    tables = {}
    for target, place in clips.targets.categories.items():
        counts = [confusion(clips.labels[:, 0, place], seed[:, place]) for seed in predictions.swapaxes(0, 1)]
        tables[target.name] = pd.DataFrame(np.mean(counts, 0), list(target.classes), list(target.classes))
    return tables


def _discrimination(clips: AuditedClips, predictions: np.ndarray, column: str) -> Discrimination:
    grouping = clips.groupings[column]
    errors = predictions - clips.labels

    def floor(figure: Callable[[np.ndarray, Groups], np.ndarray], values: np.ndarray) -> ByTarget:
        floors = [figure(values[..., at], groups) for at, groups in enumerate(grouping.by_output)]
        return by_target(np.stack(floors, axis=-1)[None], clips.targets)

    together = np.concatenate([clips.labels, predictions, errors], axis=1)
    labels, own, residuals = np.split(
        clips.discrimination(together, column), [1, 1 + predictions.shape[1]], 1
    )
    return Discrimination(
        groups=grouping.count,
        left_out=len(grouping.names) - grouping.count,
        predictions=by_target(own, clips.targets),
        labels=by_target(labels, clips.targets),
        floor=floor(permutation_floor, predictions),
        residuals=by_target(residuals, clips.targets),
        residual_floor=floor(residual_floor, errors),
    )
