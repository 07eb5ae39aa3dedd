"""Mirrors a run folder in MLflow: in each experiment a parent run, and one child a trial."""

import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evenvoice.sweep.folder import SUMMARIES, Kind, RunFolder, Sweep, Trial

SWEEP_TAG, TRIAL_TAG = "evenvoice.sweep", "trial"
_PARENT_TAG = "mlflow.parentRunId"
_NAMING_PARAMS = ("variant", "lambda", "scale", "share", "method", "bits", "train_bits", "seed")


def database_uri(folder: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(folder.absolute() / "mlflow.db")).render_as_string()


def tracking_server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def named_database() -> Path | None:
    """The SQLite file that MLFLOW_TRACKING_URI names, if it names one."""
    scheme, _, path = (tracking_server() or "").partition(":///")
    return Path(path).absolute() if scheme == "sqlite" else None


class Mirror:
    """Every call may be repeated: runs are found by their tags, and only what is missing is logged."""

    def __init__(self, uri: str, folder: RunFolder, sweep: Sweep, artifacts: Path | None) -> None:
        # MLflow takes seconds to import, which here overlap with Ray's start.
        from mlflow import MlflowClient

        self._client = MlflowClient(uri)
        self._folder, self._sweep_id = folder, sweep.id
        self._shared_tags = {
            SWEEP_TAG: sweep.id,
            "sweep": folder.path.name,
            "synthetic": str(sweep.synthetic).lower(),
        }
        kinds = dict.fromkeys(trial.kind for trial in sweep.trials)
        self._experiments = {kind: self._experiment(f"evenvoice-{kind}", artifacts) for kind in kinds}
        self._runs = {run.data.tags.get(TRIAL_TAG): run for run in self._existing_runs()}
        self._statuses = {key: run.info.status for key, run in self._runs.items()}
        name = folder.path.name + " (synthetic)" * sweep.synthetic
        self._parents = {kind: self._run(kind, kind, name, {}).info.run_id for kind in kinds}

    def log_trials(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            if self._statuses.get(trial.key) != "FINISHED" and (result := self._folder.result(trial)):
                self._log(trial, "FINISHED", result, {"mlflow.source.git.commit": result["commit"]})

    def conclude(self, sweep: Sweep) -> None:
        self.log_trials(sweep.trials)
        for trial in sweep.trials:
            if error := sweep.failures.get(trial.key):
                self._log(trial, "FAILED", {"metrics": {}, "curves": {}}, {"error": error[:5000]})
        self._arrange(sweep)
        for kind, parent in self._parents.items():
            trials = [trial for trial in sweep.trials if trial.kind == kind]
            tags = {
                "mlflow.source.git.commit": sweep.commit,
                "data_fingerprint": trials[0].data_fingerprint,
                "mlflow.note.content": "\n\n".join(sweep.notes)[:5000],
            }
            labels = {f"labels/{name}": value for name, value in sweep.labels.items() if kind == "emotion"}
            self._log_batch(parent, {}, tags, labels, {})
            for name in "sweep.json", *SUMMARIES:
                if (self._folder.path / name).exists():
                    self._client.log_artifact(parent, str(self._folder.path / name))
            failed = any(trial.key in sweep.failures for trial in trials)
            done = all(self._statuses.get(trial.key) == "FINISHED" for trial in trials)
            self._client.set_terminated(parent, "FAILED" if failed else "FINISHED" if done else "KILLED")

    def abandon(self) -> None:
        for parent in self._parents.values():
            self._client.set_terminated(parent, "KILLED")

    def _arrange(self, sweep: Sweep) -> None:
        """Mark the selected trials, and keep those of the folder's earlier settings under another parent."""
        current, kinds = (
            {trial.key for trial in sweep.trials},
            {id_: kind for kind, id_ in self._experiments.items()},
        )
        for key, run in list(self._runs.items()):
            if _PARENT_TAG not in run.data.tags:
                continue
            kind = kinds[run.info.experiment_id]
            parent = self._parents[kind] if key in current else self._earlier(kind)
            for name, value in {"selected": str(key in sweep.selected).lower(), _PARENT_TAG: parent}.items():
                if run.data.tags.get(name) != value:
                    self._client.set_tag(run.info.run_id, name, value)

    def _earlier(self, kind: Kind) -> str:
        key = f"{kind}-earlier"
        run = self._run(kind, key, f"{self._folder.path.name} (earlier settings)", {})
        if self._statuses.get(key) != "FINISHED":
            self._client.set_terminated(run.info.run_id)
            self._statuses[key] = "FINISHED"
        return run.info.run_id

    def _log(self, trial: Trial, status: str, result: Mapping[str, Any], tags: dict[str, str]) -> None:
        named = [(name, trial.params[name]) for name in _NAMING_PARAMS if name in trial.params]
        name = " ".join([str(named[0][1]), *(f"{name}={value}" for name, value in named[1:])])
        child = {_PARENT_TAG: self._parents[trial.kind], "data_fingerprint": trial.data_fingerprint}
        run = self._run(trial.kind, trial.key, name, child | {"selected": "false"})
        # A parameter can never change, and a model's folder may have moved since a failed try.
        params = {name: value for name, value in trial.params.items() if name not in run.data.params}
        self._log_batch(
            run.info.run_id, params, tags, result["metrics"], result["curves"], run.info.start_time
        )
        if status == "FINISHED" and "error" in run.data.tags:
            self._client.delete_tag(run.info.run_id, "error")
        self._client.set_terminated(run.info.run_id, status)
        self._statuses[trial.key] = status

    def _log_batch(
        self,
        run: str,
        params: Mapping[str, object],
        tags: Mapping[str, str],
        metrics: Mapping[str, float],
        curves: Mapping[str, list[float]],
        at: int | None = None,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        at = at or round(time.time() * 1000)
        points = [Metric(name, value, at, 0) for name, value in metrics.items() if not math.isinf(value)]
        # MLflow shows a key's last step, so the curves have keys apart from the chosen epoch's figures.
        for name, curve in curves.items():
            points += [Metric(f"epoch/{name}", value, at, epoch) for epoch, value in enumerate(curve, 1)]
        self._client.log_batch(
            run,
            points,
            [Param(name, str(value)) for name, value in params.items()],
            [RunTag(name, value) for name, value in tags.items()],
        )

    def _run(self, kind: Kind, key: str, name: str, tags: dict[str, str]) -> Any:
        if key not in self._runs:
            all_tags = self._shared_tags | tags | {TRIAL_TAG: key}
            self._runs[key] = self._client.create_run(self._experiments[kind], tags=all_tags, run_name=name)
        return self._runs[key]

    def _experiment(self, name: str, artifacts: Path | None) -> str:
        if found := self._client.get_experiment_by_name(name):
            return found.experiment_id
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return self._client.create_experiment(name, artifacts.as_uri() if artifacts else None, tags)

    def _existing_runs(self) -> Iterator[Any]:
        query, token = f"tags.`{SWEEP_TAG}` = '{self._sweep_id}'", None
        while True:
            page = self._client.search_runs(list(self._experiments.values()), query, page_token=token)
            yield from page
            if not (token := page.token):
                return
