"""The sweep on Ray Tune. A Tune trial trains one pack, of emotion models or of codes."""

import io
import logging
import os
import shutil
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any
from unittest import mock

from ray import tune

from evenvoice.codes.protocol import RetrievalSets
from evenvoice.emotion.data import EmotionData
from evenvoice.progress import progress
from evenvoice.runtime.session import Workers
from evenvoice.sweep.folder import RunFolder, Trial
from evenvoice.sweep.packing import balance
from evenvoice.sweep.plan import Plan, Settings

_SECONDS_BETWEEN_REPORTS = 3
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


@dataclass(frozen=True)
class _Work:
    packs: list[dict[Settings, Trial]]
    emotion: EmotionData | None
    codes: RetrievalSets | None
    folder: RunFolder
    commit: str
    device: str
    token: int


_trainers: dict[int, Any] = {}
"""Tune reuses an actor for many packs. This keeps the sweep's features open, or on its GPU, between them."""


def _train(config: dict[str, int], work: _Work) -> None:
    # Imported here, in the worker, to spare the driver the seconds that torch takes.
    from evenvoice.sweep.pack_trainer import PackTrainer

    last_report = time.monotonic()

    def report(share: float) -> None:
        nonlocal last_report
        if time.monotonic() - last_report > _SECONDS_BETWEEN_REPORTS:
            tune.report({"share_done": share})
            last_report = time.monotonic()

    if work.token not in _trainers:
        _trainers[work.token] = PackTrainer(work.emotion, work.codes, work.folder, work.commit, work.device)
    _trainers[work.token].train(work.packs[config["pack"]], report)


class _Watcher(tune.Callback):
    def __init__(
        self,
        packs: list[list[Trial]],
        show: Callable[[float], None],
        on_pack_end: Callable[[list[Trial]], None],
    ) -> None:
        self._packs, self._show, self._on_pack_end = packs, show, on_pack_end
        self._done: dict[int, float] = {}

    def __getstate__(self) -> dict:
        """Tune pickles its callbacks for `Tuner.restore`, which the run folder makes needless."""
        return {}

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
        self._advance(trial.config["pack"], 0.99 * result.get("share_done", 1))

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._advance(trial.config["pack"], 1)
        self._on_pack_end(self._packs[trial.config["pack"]])

    on_trial_error = on_trial_complete

    def _advance(self, pack: int, share: float) -> None:
        self._done[pack] = share * len(self._packs[pack])
        self._show(sum(self._done.values()))


def train_trials(
    plan: Plan,
    pending: set[Settings],
    folder: RunFolder,
    commit: str,
    workers: Workers,
    on_pack_end: Callable[[list[Trial]], None],
) -> dict[str, str]:
    """Train the pending trials into the run folder. Returns the error of each that failed, by its key."""
    emotion = [left for pack in plan.emotion_packs if (left := [one for one in pack if one in pending])]
    codes = [rest for pack in plan.code_packs if (rest := [one for one in pack if one in pending])]
    # The short code packs come last, and fill the gaps that the emotion packs leave.
    codes.sort(key=lambda pack: -max(one.cost for one in pack))
    ordered: list[list[Any]] = [*balance(emotion, workers.count), *codes]
    packs = [{one: plan.trials[one] for one in pack} for pack in ordered]
    work = _Work(packs, plan.emotion, plan.codes, folder, commit, workers.device, time.time_ns())
    trainable = tune.with_resources(
        tune.with_parameters(_train, work=work), {"cpu": 1, "gpu": workers.gpus_each}
    )
    storage = folder.path / ".tune"
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with progress("Training trials", len(pending)) as show, mock.patch.dict(os.environ, _TUNE_ENVIRONMENT):
        watcher = _Watcher([list(pack.values()) for pack in packs], show, on_pack_end)
        tuner = tune.Tuner(
            trainable,
            param_space={"pack": tune.grid_search(list(range(len(packs))))},
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=workers.count),
            run_config=tune.RunConfig(storage_path=str(storage), verbose=0, callbacks=[watcher]),
        )
        # Tune prints its settings at any verbosity.
        with redirect_stdout(io.StringIO()):
            grid = tuner.fit()
    results = [grid[at] for at in range(len(grid))]
    errors = {
        result.config["pack"]: _describe(result.error) for result in results if result.error and result.config
    }
    # The run folder is the record, and a later run resumes from it.
    shutil.rmtree(storage, ignore_errors=True)
    return {
        trial.key: errors.get(at, "its worker left no result; on a cluster, --out must be on a shared volume")
        for at, pack in enumerate(packs)
        for trial in pack.values()
        if not folder.is_finished(trial)
    }


def _describe(error: BaseException) -> str:
    cause = getattr(error, "cause", None) or error
    return f"{type(cause).__name__}: {cause}"
