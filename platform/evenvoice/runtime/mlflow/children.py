"""Each trial's own run, from its start to its outcome.

MLflow cannot replace a metric. So a trial that trains again, and comes out otherwise, gets a new run.
"""

from collections.abc import Callable, Mapping

from evenvoice.results.folder import RunFolder, Sweep, Trial
from evenvoice.runtime.mlflow.news import TrialState
from evenvoice.runtime.mlflow.overview import strength
from evenvoice.runtime.mlflow.runs import NAME_TAG, PARENT_TAG, Points, Run, Runs, as_key, differ
from evenvoice.store.digests import digest

COMMIT_TAG, _FIGURES_TAG = "mlflow.source.git.commit", "evenvoice.figures"
_STATUS_TAG = "status"
"""As in trials.csv. MLflow's own status has no word for a trial that a scheduler stopped."""
LONGEST_TAG = 5000


class Children:
    def __init__(
        self, runs: Runs, folder: RunFolder, sweep: str, tags: Mapping[str, str], parent: Callable[[str], Run]
    ) -> None:
        self._runs, self._folder, self._sweep, self._tags, self._parent = runs, folder, sweep, tags, parent

    def has_ended(self, trial: Trial) -> bool:
        """Whether its run has finished, or was stopped by a scheduler."""
        run = self._runs.get(trial.key)
        return bool(run and (run.status == "FINISHED" or _is_stopped(run)))

    def log_state(self, state: TrialState) -> None:
        """Log a trial while its sweep runs."""
        trial, run = state.trial, self._runs.get(state.trial.key)
        if self._log_result(trial) or (run and run.status == "FINISHED"):
            return
        if state.phase == "idle" and not state.started:
            return
        points = {(as_key(name), epoch): value for (name, epoch), value in state.points.items()}
        if (run and state.started and _FIGURES_TAG in run.tags) or self._contradicts(run, points):
            self._runs.delete(trial.key)
        tags = {_STATUS_TAG: "stopped" if state.phase == "stopped" else "pending"}
        run = self._log(trial, tags, {}, points, state.started)
        self._runs.set_status(run, "RUNNING" if state.phase == "training" else "KILLED")

    def log_outcome(self, trial: Trial, sweep: Sweep) -> None:
        """Log a trial of a concluded sweep."""
        if self._log_result(trial):
            return
        # The run folder has no times of the others. One that was not seen training gets its sweep's start.
        at = None if trial.key in self._runs else self._parent(trial.kind).started / 1000
        if error := sweep.failures.get(trial.key):
            run = self._log(trial, {_STATUS_TAG: "failed", "error": error[:LONGEST_TAG]}, {}, {}, at)
            self._runs.set_status(run, "FAILED", at)
        elif (figures := sweep.stopped.get(trial.key)) is not None and not self._has_figures(trial, figures):
            run = self._log(trial, {_STATUS_TAG: "stopped", _FIGURES_TAG: _digest(figures)}, figures, {}, at)
            self._runs.set_status(run, "KILLED", at)

    def abandon(self) -> None:
        for run in self._runs.values():
            if run.status == "RUNNING" and PARENT_TAG in run.tags:
                self._runs.set_status(run, "KILLED")

    def _log_result(self, trial: Trial) -> bool:
        """Returns whether the trial has finished."""
        if not (result := self._folder.result(trial)):
            return False
        metrics = result["metrics"]
        if self._has_figures(trial, metrics) and (run := self._runs[trial.key]).status == "FINISHED":
            self._runs.log(run, {_STATUS_TAG: "finished"})
            return True
        points = {
            (as_key(name), epoch): value
            for name, curve in result["curves"].items()
            for epoch, value in enumerate(curve, 1)
        }
        if self._contradicts(self._runs.get(trial.key), points, are_whole=True):
            self._runs.delete(trial.key)
        tags = {_STATUS_TAG: "finished", COMMIT_TAG: result["commit"], _FIGURES_TAG: _digest(metrics)}
        started, ended = self._folder.times(trial) or (None, None)
        self._runs.set_status(self._log(trial, tags, metrics, points, started), "FINISHED", ended)
        return True

    def _has_figures(self, trial: Trial, figures: Mapping[str, float]) -> bool:
        """Whether its run has these figures. One that has others is deleted."""
        if not (run := self._runs.get(trial.key)):
            return False
        # Version 0.1.0 did not tag a finished run with its figures.
        logged = run.tags.get(_FIGURES_TAG, _digest(figures) if run.status == "FINISHED" else None)
        if logged not in (None, _digest(figures)):
            self._runs.delete(trial.key)
        return logged == _digest(figures)

    def _contradicts(self, run: Run | None, points: Points, are_whole: bool = False) -> bool:
        """Whether the run's curves have other values than these, or go on where these are known to end."""
        if not run or not points:
            return False
        ended = {name for name, _ in points} if are_whole else set()
        return any(
            differ(value, points[place]) if place in points else place[0] in ended
            for place, value in self._runs.points(run).items()
        )

    def _log(
        self,
        trial: Trial,
        tags: dict[str, str],
        metrics: Mapping[str, float],
        points: Points,
        started: float | None = None,
    ) -> Run:
        own = {PARENT_TAG: self._parent(trial.kind).id, "data_fingerprint": trial.data_fingerprint}
        first_tags = {**self._tags, **own, "selected": "false"}
        run = self._runs.ensure(trial.kind, trial.key, _name(trial, self._sweep), first_tags, started)
        # As a parameter, the sweep can be an axis or a colour in MLflow's plots.
        self._runs.log(run, tags | own, trial.params | {NAME_TAG: self._sweep}, metrics, points)
        if "error" not in tags and run.tags.pop("error", ""):
            self._runs.client.delete_tag(run.id, "error")
        return run


def _is_stopped(run: Run) -> bool:
    return run.status == "KILLED" and run.tags.get(_STATUS_TAG) == "stopped"


def _digest(figures: Mapping[str, float]) -> str:
    return digest(figures)[:16]


def _name(trial: Trial, sweep: str) -> str:
    """MLflow's list cuts a name after about 20 characters, so λ or the width comes first."""
    first = f"{trial.params['bits']} bits" if "bits" in trial.params else strength(trial)
    rest = [f"{key}={trial.params[key]}" for key in ("train_bits", "seed") if key in trial.params]
    return " ".join([first, trial.name, *rest, f"({sweep})"]).strip()
