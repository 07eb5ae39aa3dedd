"""The run folder: the record of one sweep. Everything else, MLflow too, is made from it."""

import json
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import filelock
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, ValidationError

from evenvoice.corpora.scales import Scale
from evenvoice.corpora.targets import Targets
from evenvoice.errors import Outage, UserError
from evenvoice.store.atomic import remove_drafts, replacing, write_bytes, write_text
from evenvoice.store.checksums import checksum, is_intact
from evenvoice.store.results import TrialResult, serialised
from evenvoice.store.visibility import appears, exists

Kind = Literal["emotion", "codes"]
Ground = Literal["more even", "unbeaten", "few speakers", "unrivalled", "accuracy"]

SUMMARIES = ("trials.csv", "report.html", "table2.csv", "table2.tex")
"""The files that sum up the whole sweep."""
ATTEMPT, ATTEMPTS_TRIALS = "attempt.json", "attempt.csv"
"""The sweep.json and trials.csv of a run that has not taken the place of the folder's earlier results."""
PACKS = ".packs"
"""The folder of an unfinished sweep's packs and checkpoints."""
SEARCH = "search"
"""The folder of the searches' histories."""
FOLDS = "folds"
"""The folder of a cross-validation's run folders."""
_OWN_NAMES = (
    *SUMMARIES,
    "sweep.json",
    ATTEMPT,
    ATTEMPTS_TRIALS,
    "clips.parquet",
    "skipped.csv",
    "trials",
    "predictions",
    "models",
    FOLDS,
    "mlflow.db",
    "mlartifacts",
    PACKS,
    SEARCH,
)
_MARKER = ".evenvoice"


class Trial(BaseModel):
    key: str
    """A digest of the settings and the data, so results from other settings are never mistaken for it."""
    kind: Kind
    params: dict[str, str | int | float]
    data_fingerprint: str

    @property
    def name(self) -> str:
        return str(self.params["variant" if self.kind == "emotion" else "method"])

    @property
    def contest(self) -> tuple[str, object]:
        """Validation chooses one setting among the trials that share this."""
        return self.name, self.params.get("bits")


class Rank(BaseModel):
    """A variant's place in what validation recommends."""

    variant: str
    trials: list[str]
    """The keys of its chosen seeds, the most accurate first."""
    ground: Ground


class Sweep(BaseModel):
    """The content of sweep.json."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: Literal[1] = 1
    id: str
    commit: str
    space: dict[str, Any]
    synthetic: bool
    trials: list[Trial]
    notes: list[str]
    """What was left out, and why."""
    targets: list[str] = []
    scales: dict[str, Scale] = {}
    """Of the targets that are ratings. In clips.parquet and in the trials' arrays, they are in [-1, 1]."""
    classes: dict[str, tuple[str, ...]] = {}
    """Of the targets that are categories."""
    groups: list[str] = []
    """The columns that are scored beside the usual ones."""
    other_sets: list[str] = []
    """A cross-validation's test sets that are no folds. Its final models were tested on them."""
    labels: dict[str, float] = {}
    """The labels' own discrimination."""
    clusters: list[dict[str, Any]] = []
    failures: dict[str, str] = {}
    stopped: dict[str, dict[str, float]] = {}
    """The trials that a search's scheduler stopped, each with its last validation figures."""
    selected: list[str] = []
    ranking: list[Rank] | None = None
    """The chosen emotion variants, the most recommended first."""

    @property
    def is_pooled(self) -> bool:
        """Whether it joins the folds of a cross-validation."""
        return any("folds" in trial.params for trial in self.trials)

    @property
    def described_targets(self) -> Targets:
        return Targets.of(self.targets, self.scales, self.classes)

    def describe(self, targets: Targets, groups: Iterable[str]) -> None:
        self.targets, self.scales, self.classes = targets.names, targets.scales, targets.classes
        self.groups = list(groups)

    def chosen(self, kind: Kind | None = None) -> list[Trial]:
        selected = set(self.selected)
        return [trial for trial in self.trials if trial.key in selected and kind in (None, trial.kind)]

    def failed(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.key in self.failures]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def require_unshared(self, inputs: Iterable[Path]) -> None:
        """Refuse a folder in which a run would overwrite files of the user's."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give a folder as --out.")
        own, given = [self.path / name for name in _OWN_NAMES], {path.resolve() for path in inputs}
        present = [] if self._is_ours() else [path for path in own if path.exists()]
        # Folds that were run apart are there to be pooled.
        if all(RunFolder(path)._is_ours() for path in self.path.glob(f"{FOLDS}/*")):
            present = [path for path in present if not (path.name == FOLDS and path.is_dir())]
        if at_risk := [path for path in own if path in given or path in present]:
            raise UserError(f"A run would overwrite {at_risk[0]}. Move it, or give another folder as --out.")

    def fold(self, name: str) -> "RunFolder":
        return RunFolder(self.path / FOLDS / name)

    def folds(self) -> list["RunFolder"]:
        """List the folds behind this folder's figures. Those of its earlier settings may lie beside them."""
        data = self.read_sweep().space.get("data")
        found = [RunFolder(path.parent) for path in sorted(self.path.glob(f"{FOLDS}/*/sweep.json"))]
        return [fold for fold in found if fold.read_sweep().space["data"] | {"fold": None} == data]

    def top(self) -> "RunFolder":
        """The cross-validation that this folder is a fold of, or else the folder itself."""
        top = RunFolder(self.path.parent.parent)
        return top if self == top.fold(self.path.name) and (top.path / _MARKER).exists() else self

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / _MARKER).touch()
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise Outage(f"Another job is using {self.path}. Wait for it, or give another --out.") from error
        try:
            for folders in ".", "trials/*", "predictions", "models/**":
                remove_drafts(self.path, folders)
            yield
        finally:
            lock.release()

    def has_sweep(self) -> bool:
        return (self.path / "sweep.json").exists()

    def read_sweep(self) -> Sweep:
        if not self.has_sweep():
            raise UserError(f"{self.path} has no sweep.json. Give a folder that `evenvoice run` wrote.")
        return _read_sweep(self.path / "sweep.json")

    def has_attempt(self) -> bool:
        return (self.path / ATTEMPT).exists()

    def attempt_notes(self) -> list[str]:
        """What a reader must be told if the results are not those of the folder's latest run."""
        if not self.has_attempt():
            return []
        failed = len(_read_sweep(self.path / ATTEMPT).failures)
        outcome = f"{failed} of its trials failed" if failed else "it has not finished"
        return [
            f"The models and tables in {self.path.name} are from an earlier run, whose settings are in "
            f"sweep.json. The latest run, in {ATTEMPT}, did not replace them: {outcome}."
        ]

    def write_attempt(self, sweep: Sweep) -> None:
        write_text(self.path / ATTEMPT, sweep.model_dump_json(indent=1))

    def write_sweep(self, sweep: Sweep) -> None:
        write_text(self.path / "sweep.json", sweep.model_dump_json(indent=1))

    def write_clips(self, clips: pd.DataFrame) -> None:
        with replacing(self.path / "clips.parquet") as draft:
            clips.to_parquet(draft, index=False)

    def clip_columns(self) -> list[str]:
        """The names of the columns of clips.parquet. The list is empty if the folder has no such file."""
        path = self.path / "clips.parquet"
        return pq.read_schema(path).names if path.exists() else []

    def read_clips(self) -> pd.DataFrame:
        """The labelled clips, with their clusters, in the order of the trials' predictions."""
        return pd.read_parquet(self.path / "clips.parquet")

    def save(self, trial: Trial, result: TrialResult, commit: str, started: float | None = None) -> None:
        checksums = {}
        for name, arrays in ("model", result.weights), ("predictions", result.predictions):
            if arrays:
                content = serialised(arrays)
                write_bytes(self._arrays_file(trial, name), content)
                checksums[name] = checksum(content)
        # Written last: a trial is finished when it has this file.
        record = trial.model_dump() | {"commit": commit, "metrics": result.metrics, "curves": result.curves}
        record |= {"ended": (now := time.time()), "started": started or now}
        record |= {"notes": list(result.notes)} if result.notes else {}
        write_text(self._record_file(trial), json.dumps(record | {"checksums": checksums}))
        self.traceback_file(trial).unlink(missing_ok=True)

    def traceback_file(self, trial: Trial) -> Path:
        """The file with a trial's traceback, which exists if its latest try ended in an exception."""
        return self._record_file(trial).with_name("traceback.txt")

    def has_trial(self, key: str) -> bool:
        """Whether a trial with this key was ever saved here."""
        return (self.path / "trials" / key).is_dir()

    def is_finished(self, trial: Trial) -> bool:
        """Whether the trial has its record, and its arrays are as they were written."""
        record = self.result(trial)
        return record is not None and all(
            is_intact(self._arrays_file(trial, name), expected)
            for name, expected in record["checksums"].items()
        )

    def wait_for(self, trial: Trial) -> None:
        """Wait until this machine sees the record of a trial that a worker has finished."""
        if not appears(path := self._record_file(trial)):
            raise Outage(f"A worker wrote {path}, but this machine cannot see it. Run the command again.")

    def withdraw(self, trial: Trial) -> None:
        """Remove a trial's figures or error before it trains again, so that they do not pass for new."""
        for path in self._record_file(trial), self.traceback_file(trial):
            path.unlink(missing_ok=True)

    def result(self, trial: Trial) -> dict[str, Any] | None:
        """A finished trial's `metrics`, `curves` and `commit`. A damaged record counts as none."""
        path = self._record_file(trial)
        try:
            return json.loads(path.read_bytes()) if exists(path) else None
        except (FileNotFoundError, ValueError):
            return None

    def times(self, trial: Trial) -> tuple[float, float] | None:
        """When a finished trial's last try started and ended, in Unix time."""
        if not (result := self.result(trial)):
            return None
        # Version 0.1.0 recorded neither.
        ended = result.get("ended") or self._record_file(trial).stat().st_mtime
        return result.get("started", ended), ended

    def has_model(self, trial: Trial) -> bool:
        """Whether a finished trial saved weights."""
        checksums = (self.result(trial) or {}).get("checksums", {})
        return "model" in checksums or exists(self._arrays_file(trial, "model"))

    def arrays(self, trial: Trial, name: Literal["model", "predictions"]) -> dict[str, np.ndarray]:
        path = self._arrays_file(trial, name)
        record = self.result(trial)
        if record and is_intact(path, record["checksums"].get(name, "")):
            return safetensors.numpy.load_file(path)
        raise UserError(f"{path} is missing or damaged. Remove its folder, and run the sweep again.")

    def remove_packs(self) -> None:
        shutil.rmtree(self.path / PACKS, ignore_errors=True)

    def _is_ours(self) -> bool:
        return (self.path / _MARKER).exists() or (self.has_sweep() and bool(self.read_sweep()))

    def _record_file(self, trial: Trial) -> Path:
        return self.path / "trials" / trial.key / "result.json"

    def _arrays_file(self, trial: Trial, name: str) -> Path:
        return self.path / "trials" / trial.key / f"{name}.safetensors"


def _read_sweep(path: Path) -> Sweep:
    try:
        return Sweep.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise UserError(
            f"{path} is damaged, or from a newer evenvoice: {error.errors()[0]['msg']}."
        ) from error
