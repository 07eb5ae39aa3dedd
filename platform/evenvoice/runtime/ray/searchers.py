"""A study's searcher and scheduler, each brought up to date with the study's history."""

import copy
import math
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining, TrialScheduler
from ray.tune.search.optuna import OptunaSearch

from evenvoice.errors import UserError
from evenvoice.runtime.ray.trainable import SCORE
from evenvoice.sweep.standing import NO_SCORE
from evenvoice.sweep.study import Draw, Study

# ASHA lets a third of the packs go on after a ninth of the epochs, and a third of those after a third.
_REDUCTION = 3
# Among few values, Optuna keeps suggesting the best one. Random draws then find the others.
_OPTUNA_ATTEMPTS, _MOST_ATTEMPTS = 5, 300

Suggestion = dict[str, Any]


class BuiltInSearcher:
    """A suggestion follows from the seed and the history alone, so resuming changes no draw."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._space = {
            key: tune.choice(own.labels) if own.kind == "choice" else getattr(tune, own.kind)(*own.arguments)
            for key, own in study.searched.items()
        }
        optuna.logging.set_verbosity(optuna.logging.WARNING)

    def suggestions(self) -> Iterator[Suggestion | None]:
        """For the study's next draw, until one is new. None asks to wait for a running draw."""
        study, number = self._study, len(self._study.draws)
        for attempt in range(_MOST_ATTEMPTS):
            seed = int(np.random.default_rng([study.settings.seed, number, attempt]).integers(2**31))
            learns = study.settings.algorithm != "random" and attempt < _OPTUNA_ATTEMPTS
            sampler = (optuna.samplers.TPESampler if learns else optuna.samplers.RandomSampler)(seed=seed)
            searcher = OptunaSearch(sampler=sampler)
            searcher.set_search_properties(SCORE, "max", self._space)
            for draw in self._history(number) if learns and self._space else ():
                searcher.add_evaluated_point(draw.suggested, draw.score)
            yield searcher.suggest(str(number)) if self._space else {}

    def on_report(self, draw: Draw, report: dict[str, Any]) -> None:
        """The history has all that is needed."""

    def on_end(self, draw: Draw) -> None:
        """The history has all that is needed."""

    def _history(self, number: int) -> list[Draw]:
        study = self._study
        return [draw for draw in study.ended if study.point_of(draw.number) == study.point_of(number)]


class UsersSearcher(BuiltInSearcher):
    """A Tune searcher that was passed in from Python. Each point of the grid has a copy of it."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._asked: dict[int, str] = {}
        self._copies = [copy.deepcopy(study.settings.algorithm) for _ in study.examples]
        for point, searcher in enumerate(self._copies):
            searcher.set_search_properties(SCORE, "max", self._space)
            if searcher.metric != SCORE or searcher.mode != "max":
                raise UserError(
                    "Make search.algorithm without a space, a metric and a mode. It is given them."
                )
            with suppress(NotImplementedError):
                for draw in self._history(point):
                    searcher.add_evaluated_point(draw.suggested, draw.score, error=draw.score == NO_SCORE)

    def suggestions(self) -> Iterator[Suggestion | None]:
        """A repeat is answered from the history, so a seeded searcher catches up without being told."""
        number = len(self._study.draws)
        searcher = self._copies[self._study.point_of(number)]
        for attempt in range(number + _MOST_ATTEMPTS):
            self._asked[number] = name = f"{number}-{attempt}"
            if (suggestion := searcher.suggest(name)) == searcher.FINISHED:
                return
            if earlier := [draw for draw in self._history(number) if draw.suggested == suggestion]:
                _complete(searcher, name, earlier[0].score)
                continue
            yield suggestion
            _complete(searcher, name, NO_SCORE)

    def on_report(self, draw: Draw, report: dict[str, Any]) -> None:
        if name := self._asked.get(draw.number):
            self._copies[self._study.point_of(draw.number)].on_trial_result(name, report)

    def on_end(self, draw: Draw) -> None:
        if name := self._asked.pop(draw.number, None):
            _complete(self._copies[self._study.point_of(draw.number)], name, draw.score)


def searcher_for(study: Study) -> BuiltInSearcher:
    is_users = study.searched and not isinstance(study.settings.algorithm, str | None)
    return UsersSearcher(study) if is_users else BuiltInSearcher(study)


def scheduler_for(study: Study) -> TrialScheduler | None:
    if (scheduler := copy.deepcopy(study.settings.scheduler)) is None:
        return None
    if scheduler == "asha":
        first = math.ceil(study.epochs / _REDUCTION**2)
        scheduler = ASHAScheduler(
            "epoch", max_t=study.epochs, grace_period=first, reduction_factor=_REDUCTION
        )
    if isinstance(scheduler, PopulationBasedTraining):
        raise UserError(
            "search.scheduler would change a trial's settings as it trains, but a trial is known by its "
            "settings. Give a scheduler that stops or pauses trials."
        )
    if not scheduler.set_search_properties(SCORE, "max") and scheduler.metric != SCORE:
        raise UserError("Make search.scheduler without a metric and a mode. It is given them.")
    # The other schedulers look at Tune's live trials, so they cannot be told of earlier ones.
    for draw in study.ended if isinstance(scheduler, ASHAScheduler) else ():
        earlier = SimpleNamespace(trial_id=f"draw-{draw.number}")
        scheduler.on_trial_add(None, earlier)
        for epoch, score in sorted(draw.scores.items()):
            scheduler.on_trial_result(
                None, earlier, {"epoch": epoch, "training_iteration": epoch, SCORE: score}
            )
    return scheduler


def _complete(searcher: Any, name: str, score: float) -> None:
    has_failed = score == NO_SCORE
    searcher.on_trial_complete(name, None if has_failed else {SCORE: score}, error=has_failed)
