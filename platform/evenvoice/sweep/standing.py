"""The one number by which Tune compares packs. It is made of validation figures alone.

The rule of choice takes the fairest model among those that keep `ccc_share` of the best accuracy. So

    score = min(accuracy, ccc_share × best accuracy) − discrimination

for the member that the rule takes: accuracy counts up to what the rule asks, and beyond that only fairness.
The best accuracy is that of the variant's whole search so far, or a model that predicts a constant would
win. A variant without groups, and a code, has its accuracy as its score.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evenvoice.emotion.selection import accuracy_key, contenders
from evenvoice.results.folder import Trial
from evenvoice.sweep.listener import Epoch, Figures

NO_SCORE = -10.0
"""For a pack without a defined figure. It is below any other, and finite because searchers need that."""


Point = tuple[float, float]
"""A model's accuracy and its discrimination."""


class Standing(NamedTuple):
    score: float = NO_SCORE
    points: Sequence[Point] = ()
    """All that is needed to score the pack again when the best accuracy has risen."""
    leader: Trial | None = None
    """The member that the rule takes."""


def standing(members: Iterable[tuple[Trial, Figures]], best_known: float = NO_SCORE) -> Standing:
    """Judge a pack by its members' figures, beside the best accuracy that other packs have reached."""
    judged = [(trial, _criteria(trial, figures)) for trial, figures in members]
    if not (judged := [(trial, point) for trial, point in judged if np.isfinite(point).all()]):
        return Standing()
    trials, points = map(list, zip(*judged, strict=True))
    if trials[0].kind == "codes":
        # Each width has a winner of its own.
        best = {trial.contest: point[0] for trial, point in sorted(judged, key=lambda one: one[1])}
        trials, points = trials[-1:], [(float(np.mean(list(best.values()))), 0)]
    score, leader = judge(points, best_known, share_of(trials[0]))
    return Standing(score, points, trials[leader])


def judge(points: Sequence[Point], best_known: float, share: float) -> tuple[float, int]:
    """The score, and the place of the point that has it."""
    best = max(best_known, max(points)[0])
    asked = min(share * best, (2 - share) * best)
    *_, leader = min((max(asked - own, 0), unfair, -own, at) for at, (own, unfair) in enumerate(points))
    accuracy, unfairness = points[leader]
    return min(accuracy, asked) - unfairness, leader


class Curves:
    """A pack's epochs so far."""

    def __init__(self, trials: Iterable[Trial]) -> None:
        self._trials = {trial.key: trial for trial in trials}
        self._epochs: dict[str, list[Figures]] = defaultdict(list)

    def add(self, epoch: Epoch) -> None:
        for key, figures in epoch.figures.items():
            self._epochs[key].append(figures)

    def members(self) -> list[tuple[Trial, Figures]]:
        """Each member with the figures that it would have if its training ended now."""
        return [(self._trials[key], _kept(self._trials[key], own)) for key, own in self._epochs.items()]


def _kept(trial: Trial, epochs: Sequence[Figures]) -> Figures:
    """An emotion model keeps the epoch that its rule chooses, and a code its last."""
    if trial.kind == "codes":
        return epochs[-1]
    accuracy, unfairness = np.transpose([_criteria(trial, figures) for figures in epochs])
    chosen = contenders(accuracy, unfairness, share_of(trial))
    return epochs[chosen[0] if chosen else -1]


def _criteria(trial: Trial, figures: Mapping[str, float]) -> Point:
    """The accuracy and the discrimination that the rule of choice reads."""
    if trial.kind == "codes":
        return figures["valid/top1"], 0
    groups = trial.params.get("groups")
    # A model that trains on all folds has no validation figures.
    accuracy = figures.get(accuracy_key(figures, groups), np.nan)
    return accuracy, figures.get(f"valid/discrimination_{groups}", np.nan) if groups else 0


def share_of(trial: Trial) -> float:
    """The share of the best accuracy that the trial's rule of choice asks for."""
    return float(trial.params["ccc_share"]) if "groups" in trial.params else 1
