"""A model's accuracy and discrimination, beside the figures that say how to read them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from evenvoice.audit.clips import AuditedClips
from evenvoice.audit.estimates import ByTarget, by_target
from evenvoice.metrics.resampling import permutation_floor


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


@dataclass(frozen=True)
class Scores:
    ccc: ByTarget
    spread: ByTarget
    """The predictions' standard deviation over the labels'."""
    discrimination: dict[str, Discrimination]


def score(clips: AuditedClips, predictions: np.ndarray, columns: Iterable[str]) -> Scores:
    moments = clips.moments(predictions)
    return Scores(
        ccc=by_target(moments.ccc(), clips.targets),
        spread=by_target(moments.spread(), clips.targets),
        discrimination={column: _discrimination(clips, predictions, column) for column in columns},
    )


def _discrimination(clips: AuditedClips, predictions: np.ndarray, column: str) -> Discrimination:
    grouping = clips.groupings[column]
    floors = [permutation_floor(predictions[..., at], groups) for at, groups in enumerate(grouping.by_target)]
    together = np.concatenate([clips.labels, predictions, predictions - clips.labels], axis=1)
    labels, own, residuals = np.split(
        clips.discrimination(together, column), [1, 1 + predictions.shape[1]], 1
    )
    return Discrimination(
        groups=grouping.count,
        left_out=len(grouping.names) - grouping.count,
        predictions=by_target(own, clips.targets),
        labels=by_target(labels, clips.targets),
        floor=by_target(np.stack(floors, axis=-1)[None], clips.targets),
        residuals=by_target(residuals, clips.targets),
    )
