"""Mirrors a run folder in MLflow: for each kind of trial a parent run, and one child a trial."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evenvoice.bundles.export import bundle_paths
from evenvoice.bundles.mlmodel import ALL_FILES
from evenvoice.results.folder import SUMMARIES, RunFolder, Sweep, Trial
from evenvoice.runtime.mlflow.experiments import ExperimentChoice
from evenvoice.runtime.mlflow.runs import BUNDLE_TAG, Run, Runs, bundle_digest
from evenvoice.store.digests import digest

_PARENT_TAG, _COMMIT_TAG = "mlflow.parentRunId", "mlflow.source.git.commit"
_FIGURES_TAG = "evenvoice.figures"
_LONGEST_TAG = 5000
_NAMING_PARAMS = ("variant", "lambda", "scale", "share", "method", "bits", "train_bits", "seed")


class Mirror:
    """One sweep's copy in MLflow. Every call may be repeated, since only what is missing is logged."""

    def __init__(
        self,
        uri: str,
        folder: RunFolder,
        sweep: Sweep,
        artifacts: Path | None,
        is_shared: bool = True,
        choice: ExperimentChoice | None = None,
    ) -> None:
        """Copies of a folder have one id, so in a database that `is_shared` its place tells them apart."""
        kinds = dict.fromkeys(trial.kind for trial in sweep.trials)
        identity = digest(sweep.id, str(folder.path)) if is_shared else sweep.id
        self._folder, self._runs = folder, Runs(uri, identity, kinds, artifacts, choice or ExperimentChoice())
        self._own_artifacts = None if is_shared else artifacts
        self._name = str(folder.path.relative_to(folder.top().path.parent))
        self._tags = {"sweep": self._name, "synthetic": str(sweep.synthetic).lower()}
        self._runs_at_start, self._is_remote = len(self._runs), uri.startswith(("http", "databricks"))
        name = self._name + " (synthetic)" * sweep.synthetic
        self._kinds = list(kinds)
        for kind in kinds:
            self._runs.ensure(kind, kind, name, self._tags)
        for kind in {trial.kind for trial in sweep.trials if not self._has(trial)}:
            self._runs.set_status(self._parents[kind], "RUNNING")

    @property
    def _parents(self) -> dict[str, Run]:
        return {kind: self._runs[kind] for kind in self._kinds}

    def keeps_files_in(self, folder: Path) -> bool:
        """Whether the artifacts of all the sweep's runs go to this folder."""
        return all(run.artifact_uri.startswith(f"{folder.as_uri()}/") for run in self._runs.values())

    def log_trials(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            if not (result := self._folder.result(trial)):
                continue
            figures = digest(result["metrics"])[:16]
            if self._has(trial) and self._runs[trial.key].tags.get(_FIGURES_TAG, figures) != figures:
                # It was damaged and has trained again. A run's metrics cannot be replaced.
                self._runs.client.delete_run(self._runs.pop(trial.key).id)
            if not self._has(trial):
                self._log(trial, "FINISHED", result, {_COMMIT_TAG: result["commit"], _FIGURES_TAG: figures})

    def conclude(self, sweep: Sweep) -> None:
        """The runs are ended before any file is uploaded, so that a failed upload leaves none running."""
        try:
            self._end_runs(sweep)
        except Exception:
            with suppress(Exception):
                self.abandon()
            raise
        for parent in self._parents.values():
            for name in "sweep.json", *SUMMARIES:
                if (self._folder.path / name).exists():
                    self._log_file(parent, self._folder.path / name)
        for trial in sweep.failed():
            if (path := self._folder.traceback_file(trial)).exists():
                self._log_file(self._runs[trial.key], path)
        for key, bundle in bundle_paths(self._folder, sweep).items():
            self._log_model(self._runs[key], bundle)

    def abandon(self) -> None:
        for run in self._runs.values():
            if run.status == "RUNNING":
                self._runs.set_status(run, "KILLED")

    def _end_runs(self, sweep: Sweep) -> None:
        self.log_trials(sweep.trials)
        for trial in sweep.trials:
            if error := sweep.failures.get(trial.key):
                self._log(trial, "FAILED", {"metrics": {}, "curves": {}}, {"error": error[:_LONGEST_TAG]})
        if self._is_remote and len(self._runs) > self._runs_at_start:
            self._runs.refresh()
        self._arrange(sweep)
        for kind, parent in self._parents.items():
            trials = [trial for trial in sweep.trials if trial.kind == kind]
            tags = {
                _COMMIT_TAG: sweep.commit,
                "data_fingerprint": trials[0].data_fingerprint,
                "mlflow.note.content": "\n\n".join(sweep.notes)[:_LONGEST_TAG],
            }
            labels = {f"labels/{name}": value for name, value in sweep.labels.items() if kind == "emotion"}
            self._runs.log(parent, tags, metrics=labels)
            failed = any(trial.key in sweep.failures for trial in trials)
            done = all(map(self._has, trials))
            self._runs.set_status(parent, "FAILED" if failed else "FINISHED" if done else "KILLED")

    def _has(self, trial: Trial) -> bool:
        return trial.key in self._runs and self._runs[trial.key].status == "FINISHED"

    def _arrange(self, sweep: Sweep) -> None:
        """Mark the selected trials, and keep those of the folder's earlier settings under another parent."""
        current, selected = {trial.key for trial in sweep.trials}, set(sweep.selected)
        for key, run in list(self._runs.items()):
            if _PARENT_TAG in run.tags:
                parent = self._parents[run.kind] if key in current else self._earlier(run.kind)
                self._runs.log(run, {"selected": str(key in selected).lower(), _PARENT_TAG: parent.id})

    def _log_model(self, run: Run, bundle: Path) -> None:
        """Upload a bundle as `runs:/RUN_ID/model`, without the user's other files in its folder."""
        if run.tags.get(BUNDLE_TAG) != (content := bundle_digest(bundle)):
            for name in ALL_FILES:
                self._log_file(run, bundle / name, "model")
            self._runs.log(run, {BUNDLE_TAG: content})

    def _log_file(self, run: Run, path: Path, subfolder: str | None = None) -> None:
        if not self._own_artifacts:
            self._runs.client.log_artifact(run.id, str(path), subfolder)
            return
        # MLflow remembers a run's place by its id, which a copied folder shares with its original.
        folder = self._own_artifacts / run.id / "artifacts" / (subfolder or "")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, folder)

    def _earlier(self, kind: str) -> Run:
        run = self._runs.ensure(kind, f"{kind}-earlier", f"{self._name} (earlier settings)", self._tags)
        self._runs.set_status(run, "FINISHED")
        return run

    def _log(self, trial: Trial, status: str, result: Mapping[str, Any], tags: dict[str, str]) -> None:
        named = [(name, trial.params[name]) for name in _NAMING_PARAMS if name in trial.params]
        name = " ".join([str(named[0][1]), *(f"{name}={value}" for name, value in named[1:])])
        child = {_PARENT_TAG: self._parents[trial.kind].id, "data_fingerprint": trial.data_fingerprint}
        run = self._runs.ensure(trial.kind, trial.key, name, self._tags | child | {"selected": "false"})
        self._runs.log(run, tags, trial.params, result["metrics"], result["curves"])
        if status == "FINISHED" and run.tags.pop("error", ""):
            self._runs.client.delete_tag(run.id, "error")
        self._runs.set_status(run, status)
