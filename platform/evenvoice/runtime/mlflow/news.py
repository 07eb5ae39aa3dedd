"""What training has told the driver, until MLflow has it too."""

import threading
import time
from dataclasses import dataclass, replace
from typing import Literal

from evenvoice.results.folder import Trial
from evenvoice.runtime.mlflow.runs import Points
from evenvoice.sweep.listener import Epoch, Listener

# Each trial's curves cost a request, and a small model has many epochs a second.
_SECONDS_BETWEEN_CURVES = 10


@dataclass(frozen=True)
class TrialState:
    trial: Trial
    phase: Literal["training", "stopped", "idle"]
    """An idle trial is on no worker. The run folder tells whether it has finished."""
    points: Points
    started: float | None = None


class News:
    """Keeps each trial's latest state and not a queue of events, so a server that hangs costs no memory."""

    def __init__(self) -> None:
        self._states: dict[str, TrialState] = {}
        self._due: dict[str, None] = {}
        self._curves_at = time.monotonic() + _SECONDS_BETWEEN_CURVES
        self._lock, self._alarm = threading.Lock(), threading.Event()
        self.listener = Listener(
            on_start=self._on_start, on_epoch=self._on_epoch, on_stop=self._on_stop, on_end=self._on_end
        )

    def wait(self) -> None:
        """Until a trial starts or ends, or it is time for the curves."""
        self._alarm.wait(max(self._curves_at - time.monotonic(), 0))
        self._alarm.clear()
        if time.monotonic() >= self._curves_at:
            self._curves_at = time.monotonic() + _SECONDS_BETWEEN_CURVES
            with self._lock:
                self._due |= dict.fromkeys(self._states)

    def wake(self) -> None:
        self._alarm.set()

    def take(self) -> TrialState | None:
        """The trial that has waited longest."""
        with self._lock:
            if not (key := next(iter(self._due), None)):
                return None
            del self._due[key]
            state = self._states[key] if self._states[key].phase == "training" else self._states.pop(key)
            return replace(state, points=dict(state.points))

    def put_back(self, state: TrialState) -> None:
        with self._lock:
            self._states.setdefault(state.trial.key, state)
            self._due[state.trial.key] = None

    def _on_start(self, trials: list[Trial]) -> None:
        with self._lock:
            self._tell([TrialState(trial, "training", {}, time.time()) for trial in trials])

    def _on_epoch(self, epoch: Epoch) -> None:
        with self._lock:
            for key in epoch.figures.keys() & self._states.keys():
                figures = epoch.figures[key].items()
                self._states[key].points.update({(name, epoch.number): value for name, value in figures})

    def _on_stop(self, trials: list[Trial]) -> None:
        with self._lock:
            self._tell([replace(self._state(trial), phase="stopped") for trial in trials])

    def _on_end(self, trials: list[Trial]) -> None:
        with self._lock:
            states = map(self._state, trials)
            self._tell(
                [state if state.phase == "stopped" else replace(state, phase="idle") for state in states]
            )

    def _state(self, trial: Trial) -> TrialState:
        return self._states.get(trial.key) or TrialState(trial, "idle", {})

    def _tell(self, states: list[TrialState]) -> None:
        for state in states:
            self._states[state.trial.key], self._due[state.trial.key] = state, None
        self.wake()
