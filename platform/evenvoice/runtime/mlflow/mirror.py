"""Mirrors a run folder in MLflow: for each kind of trial a parent run, and one child a trial."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from evenvoice.bundles.mlmodel import ALL_FILES
from evenvoice.bundles.writing import bundle_paths
from evenvoice.errors import UserError
from evenvoice.report.answer import Answer, answers
from evenvoice.report.contents import Report
from evenvoice.results.folder import SUMMARIES, Kind, RunFolder, Sweep, Trial
from evenvoice.runtime.mlflow import overview
from evenvoice.runtime.mlflow.children import COMMIT_TAG, LONGEST_TAG, Children
from evenvoice.runtime.mlflow.experiments import ExperimentChoice
from evenvoice.runtime.mlflow.news import TrialState
from evenvoice.runtime.mlflow.runs import (
    BUNDLE_TAG,
    LEVEL_TAG,
    NAME_TAG,
    PARENT_TAG,
    Run,
    Runs,
    bundle_digest,
)
from evenvoice.store.digests import digest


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
        name: str | None = None,
    ) -> None:
        """Copies of a folder have one id, so in a database that `is_shared` its place tells them apart."""
        kinds = _by_kind(sweep)
        identity = digest(sweep.id, str(folder.path)) if is_shared else sweep.id
        self._folder, self._runs = folder, Runs(uri, identity, kinds, artifacts, choice or ExperimentChoice())
        self._own_artifacts = None if is_shared else artifacts
        self._runs_at_start, self._is_remote = len(self._runs), uri.startswith(("http", "databricks"))
        self._name, self._synthetic = name or self._own_name(is_shared), sweep.synthetic
        self._tags = {NAME_TAG: self._name, "synthetic": str(sweep.synthetic).lower()}
        self._children = Children(self._runs, folder, self._name, self._tags, self._parent)
        # A job that was killed outright could not end its runs.
        self._children.abandon()
        for kind, trials in kinds.items():
            parent = self._parent(kind, trials)
            if not all(map(self._children.has_ended, trials)):
                self._runs.set_status(parent, "RUNNING")

    @property
    def experiments(self) -> dict[str, str]:
        """The id of the experiment of each kind of trial."""
        return self._runs.experiments

    def keeps_files_in(self, folder: Path) -> bool:
        """Whether the artifacts of all the sweep's runs go to this folder."""
        return all(place.startswith(f"{folder.as_uri()}/") for place in self._runs.artifact_places())

    def log_state(self, state: TrialState) -> None:
        if state.phase == "training":
            self._runs.set_status(self._parent(state.trial.kind), "RUNNING")
        self._children.log_state(state)

    def conclude(self, sweep: Sweep, last_states: Iterable[TrialState] = ()) -> None:
        """The runs are ended before any file is uploaded, so that a failed upload leaves none running."""
        try:
            # The run folder has no curves of the trials that were stopped or failed.
            for state in last_states:
                self.log_state(state)
            self._end_runs(sweep)
        except Exception:
            with suppress(Exception):
                self.abandon()
            raise
        self.abandon()
        try:
            self._upload(sweep)
        finally:
            found = self._answers(sweep)
            for kind, trials in _by_kind(sweep).items():
                self._describe(sweep, kind, trials, found.get(kind))

    def abandon(self) -> None:
        """End the runs that are still running. The parents go first, in case time runs out."""
        for run in self._runs.values():
            if run.status == "RUNNING" and PARENT_TAG not in run.tags:
                self._runs.set_status(run, "KILLED")
        self._children.abandon()

    def _own_name(self, is_shared: bool) -> str:
        """The folder's name, or its whole path where another sweep has that name."""
        name = str(self._folder.path.relative_to(self._folder.top().path.parent))
        if not is_shared:
            return name
        earlier = next((run.tags[NAME_TAG] for run in self._runs.values()), None)
        return earlier or (str(self._folder.path) if self._runs.has_namesake(name) else name)

    def _parent(self, kind: str, trials: Sequence[Trial] = ()) -> Run:
        """It starts with the first of `trials` that has finished, or else now."""
        if kind not in self._runs:
            started = min((times[0] for times in map(self._folder.times, trials) if times), default=None)
            name = self._name + " (synthetic)" * self._synthetic
            self._runs.ensure(kind, kind, name, self._tags | {LEVEL_TAG: "sweep"}, started)
        return self._runs[kind]

    def _end_runs(self, sweep: Sweep) -> None:
        for trial in sweep.trials:
            self._children.log_outcome(trial, sweep)
        if self._is_remote and len(self._runs) > self._runs_at_start:
            self._runs.refresh()
        self._arrange(sweep)
        for kind, trials in _by_kind(sweep).items():
            status = "FINISHED" if all(map(self._children.has_ended, trials)) else "KILLED"
            has_failed = any(trial.key in sweep.failures for trial in trials)
            ended = max((times[1] for times in map(self._folder.times, trials) if times), default=None)
            self._runs.set_status(self._parent(kind), "FAILED" if has_failed else status, ended)

    def _arrange(self, sweep: Sweep) -> None:
        """Mark the selected trials, and keep those of the folder's earlier settings under another parent."""
        current, selected = {trial.key for trial in sweep.trials}, set(sweep.selected)
        for key, run in list(self._runs.items()):
            if PARENT_TAG in run.tags:
                parent = self._parent(run.kind) if key in current else self._earlier(run.kind)
                self._runs.log(run, {"selected": str(key in selected).lower(), PARENT_TAG: parent.id})

    def _earlier(self, kind: str) -> Run:
        run = self._runs.ensure(kind, f"{kind}-earlier", f"{self._name} (earlier settings)", self._tags)
        self._runs.set_status(run, "FINISHED")
        return run

    def _answers(self, sweep: Sweep) -> dict[Kind, Answer]:
        """A sweep that was set aside has none, and neither has one whose files are damaged."""
        with suppress(UserError):
            if sweep.selected and self._folder.read_sweep().selected == sweep.selected:
                return answers(Report.of(self._folder))
        return {}

    def _describe(self, sweep: Sweep, kind: Kind, trials: list[Trial], answer: Answer | None) -> None:
        parent, chosen = self._parent(kind), overview.choices(self._folder, sweep.chosen(kind))
        tags = {
            LEVEL_TAG: "sweep",
            COMMIT_TAG: sweep.commit,
            "data_fingerprint": trials[0].data_fingerprint,
            "mlflow.note.content": overview.description(
                parent, chosen, self._runs, sweep.notes, LONGEST_TAG, answer
            ),
        }
        figures = {f"{one.name}/{name}": mean for one in chosen for name, mean in one.means.items()}
        figures |= {f"labels/{name}": value for name, value in sweep.labels.items() if kind == "emotion"}
        self._runs.restate(parent, tags, figures)

    def _upload(self, sweep: Sweep) -> None:
        for kind in _by_kind(sweep):
            for name in "sweep.json", *SUMMARIES:
                if (self._folder.path / name).exists():
                    self._log_file(self._parent(kind), self._folder.path / name)
        for trial in sweep.failed():
            if (path := self._folder.traceback_file(trial)).exists():
                self._log_file(self._runs[trial.key], path)
        for key, bundle in bundle_paths(self._folder, sweep).items():
            self._log_model(self._runs[key], bundle)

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


def _by_kind(sweep: Sweep) -> dict[Kind, list[Trial]]:
    kinds = dict.fromkeys(trial.kind for trial in sweep.trials)
    return {kind: [trial for trial in sweep.trials if trial.kind == kind] for kind in kinds}
