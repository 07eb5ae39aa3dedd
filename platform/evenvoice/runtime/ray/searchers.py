"""A study's searcher and scheduler, each brought up to date with the study's history."""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import compress
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, PopulationBasedTraining, TrialScheduler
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
            for earlier, score in self._history(number) if learns and self._space else ():
                searcher.add_evaluated_point(earlier, score)
            yield searcher.suggest(str(number)) if self._space else {}

    def on_report(self, draw: Draw, report: dict[str, Any]) -> None:
        """The history has all that is needed."""

    def on_end(self, draw: Draw) -> None:
        """The history has all that is needed."""

    def _history(self, number: int) -> list[tuple[Suggestion, float]]:
        """The ended draws at the same point of the grid, with their scores."""
        study, scores = self._study, self._study.scores()
        alike = (draw for draw in study.ended if study.point_of(draw.number) == study.point_of(number))
        return [(draw.suggested, scores[draw.number]) for draw in alike]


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
                for earlier, score in self._history(point):
                    searcher.add_evaluated_point(earlier, score, error=score == NO_SCORE)

    def suggestions(self) -> Iterator[Suggestion | None]:
        """A repeat is answered from the history, so a seeded searcher catches up without being told."""
        number = len(self._study.draws)
        searcher = self._copies[self._study.point_of(number)]
        history = self._history(number)
        for attempt in range(number + _MOST_ATTEMPTS):
            self._asked[number] = name = f"{number}-{attempt}"
            if (suggestion := searcher.suggest(name)) == searcher.FINISHED:
                return
            if scores := [score for earlier, score in history if earlier == suggestion]:
                _complete(searcher, name, scores[0])
                continue
            yield suggestion
            _complete(searcher, name, NO_SCORE)

    def on_report(self, draw: Draw, report: dict[str, Any]) -> None:
        if name := self._asked.get(draw.number):
            self._copies[self._study.point_of(draw.number)].on_trial_result(name, report)

    def on_end(self, draw: Draw) -> None:
        if name := self._asked.pop(draw.number, None):
            _complete(
                self._copies[self._study.point_of(draw.number)], name, self._study.scores()[draw.number]
            )


def searcher_for(study: Study) -> BuiltInSearcher:
    is_users = study.searched and not isinstance(study.settings.algorithm, str | None)
    return UsersSearcher(study) if is_users else BuiltInSearcher(study)


class BuiltInAsha(FIFOScheduler):
    """Tune's ASHA, made afresh from the history whenever the best accuracy, and so every score, changes."""

    def __init__(self, study: Study, draws: Mapping[str, Draw]) -> None:
        super().__init__()
        self._study, self._draws = study, draws
        self._judged_by: object = None

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._judged_by = None

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        if "points" not in result:
            return self.CONTINUE  # It reports a fault, and then ends by itself.
        study, draw, epoch = self._study, self._draws[trial.config["pack"].trials[0].key], result["epoch"]
        draw.note(epoch, result["points"])
        best = study.best_known()
        if best != self._judged_by:
            first = math.ceil(study.epochs / _REDUCTION**2)
            self._asha = ASHAScheduler("epoch", SCORE, "max", study.epochs, first, _REDUCTION)
            for number, curve in enumerate(study.curves()):
                is_past = (number != draw.number or at < epoch for at in curve)
                _replay(self._asha, number, dict(compress(curve.items(), is_past)))
            self._judged_by = best
        return _tell(self._asha, draw.number, epoch, study.score_at(draw, epoch, best[epoch]))

    def __getstate__(self) -> dict:
        """Tune pickles its scheduler, but the history is what a search resumes from."""
        return {}


def scheduler_for(study: Study, draws: Mapping[str, Draw]) -> TrialScheduler | None:
    """`draws` has each trial's draw under the trial's key, and grows with the search."""
    if (scheduler := copy.deepcopy(study.settings.scheduler)) is None:
        return None
    if scheduler == "asha":
        return BuiltInAsha(study, draws)
    if isinstance(scheduler, PopulationBasedTraining):
        raise UserError(
            "search.scheduler would change a trial's settings as it trains, but a trial is known by its "
            "settings. Give a scheduler that stops or pauses trials."
        )
    if not scheduler.set_search_properties(SCORE, "max") and scheduler.metric != SCORE:
        raise UserError("Make search.scheduler without a metric and a mode. It is given them.")
    # The other schedulers look at Tune's live trials, so they cannot be told of earlier ones.
    for number, curve in enumerate(study.curves() if isinstance(scheduler, ASHAScheduler) else ()):
        _replay(scheduler, number, curve)
    return scheduler


def _replay(asha: Any, number: int, curve: Mapping[int, float]) -> None:
    asha.on_trial_add(None, SimpleNamespace(trial_id=number))
    for epoch, score in curve.items():
        _tell(asha, number, epoch, score)


def _tell(asha: Any, number: int, epoch: int, score: float) -> str:
    result = {"epoch": epoch, "training_iteration": epoch, SCORE: score}
    return asha.on_trial_result(None, SimpleNamespace(trial_id=number), result)


def _complete(searcher: Any, name: str, score: float) -> None:
    has_failed = score == NO_SCORE
    searcher.on_trial_complete(name, None if has_failed else {SCORE: score}, error=has_failed)
