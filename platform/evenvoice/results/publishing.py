"""Writes a sweep's record and tables into its run folder, without losing the folder's earlier results."""

import uuid
from collections.abc import Iterable
from typing import Any

import pandas as pd

from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.scales import scale_column
from evenvoice.corpora.targets import Target
from evenvoice.results.folder import ATTEMPT, ATTEMPTS_TRIALS, SUMMARIES, RunFolder, Sweep, Trial
from evenvoice.results.outputs import UNSCORED_COLUMNS, predictions_layout, predictions_path, run_outputs
from evenvoice.results.provenance import commit
from evenvoice.store.outputs import require_replaceable
from evenvoice.store.tables import write_csv

_FIRST_COLUMNS = {"trial": "str", "kind": "str", "status": "str", "selected": "bool"}


def trials_table(folder: RunFolder, sweep: Sweep) -> pd.DataFrame:
    """The content of trials.csv."""
    rows, selected = [], set(sweep.selected)
    for trial in sweep.trials:
        result = folder.result(trial)
        unfinished = "stopped" if trial.key in sweep.stopped else "pending"
        status = "finished" if result else "failed" if trial.key in sweep.failures else unfinished
        row = {"trial": trial.key, "kind": trial.kind, "status": status, "selected": trial.key in selected}
        rows.append(row | trial.params | (result["metrics"] if result else sweep.stopped.get(trial.key, {})))
    table = pd.DataFrame(rows or {name: pd.Series(dtype=kind) for name, kind in _FIRST_COLUMNS.items()})
    # Where the other kind of trial leaves gaps, whole numbers would otherwise be written as 20.0.
    params = [item for trial in sweep.trials for item in trial.params.items()]
    whole = {name for name, _ in params} - {name for name, value in params if not isinstance(value, int)}
    return table.astype(dict.fromkeys(whole, "Int64"))


def new_sweep(folder: RunFolder, space: dict[str, Any], synthetic: bool, notes: list[str]) -> Sweep:
    """Start a sweep's record, in which `space` is only kept. A folder keeps the id that MLflow knows."""
    return Sweep(
        id=folder.read_sweep().id if folder.has_sweep() else uuid.uuid4().hex,
        commit=commit(),
        space=space,
        synthetic=synthetic,
        trials=[],
        notes=notes,
    )


def announce(folder: RunFolder, sweep: Sweep) -> None:
    """Record a sweep that has no results yet. The folder's earlier results stay until it has."""
    require_replaceable(run_outputs(folder, sweep.trials))
    if _published(folder):
        folder.write_attempt(sweep)
        (folder.path / ATTEMPTS_TRIALS).unlink(missing_ok=True)
    else:
        _remove_summaries(folder)
        folder.write_sweep(sweep)


def would_lose_results(folder: RunFolder, sweep: Sweep, failed: Iterable[Trial]) -> bool:
    """Whether the folder has a result that this sweep cannot replace, because these trials failed."""

    def places(trials: Iterable[Trial]) -> set[object]:
        return {place for trial in trials for place in (trial.contest, trial.kind)}

    earlier = _published(folder)
    unfilled = places(failed) - places(sweep.chosen())
    return bool(earlier) and (not sweep.selected or not unfilled.isdisjoint(places(earlier)))


def set_aside(folder: RunFolder, sweep: Sweep) -> None:
    """Record a concluded sweep beside the folder's earlier results, which stay as they are."""
    folder.write_attempt(sweep)
    write_csv(trials_table(folder, sweep), folder.path / ATTEMPTS_TRIALS)


def publish(folder: RunFolder, sweep: Sweep, clips: pd.DataFrame | None) -> None:
    """Put a concluded sweep's tables in the place of the earlier ones."""
    require_replaceable(run_outputs(folder, sweep.chosen()))
    if folder.has_sweep() and folder.read_sweep().model_dump_json() != sweep.model_dump_json():
        # If this is interrupted, the earlier settings' tables must not pass for the new ones'.
        _remove_summaries(folder)
        folder.write_sweep(sweep.model_copy(update={"selected": []}))
    if clips is not None:
        folder.write_clips(clips)
        for trial in sweep.chosen("emotion") if (clips["split"] == "test").any() else ():
            write_csv(predictions_table(folder, sweep, trial, clips), predictions_path(folder, trial))
    write_csv(trials_table(folder, sweep), folder.path / "trials.csv")
    folder.write_sweep(sweep)
    for name in ATTEMPTS_TRIALS, ATTEMPT:
        (folder.path / name).unlink(missing_ok=True)


def predictions_table(folder: RunFolder, sweep: Sweep, trial: Trial, clips: pd.DataFrame) -> pd.DataFrame:
    """An emotion trial's predictions for the test clips, beside their labels and groups.

    As in a manifest, the default targets are in [-1, 1], and any other is on the scale that a column states.
    """
    test = clips[clips["split"] == "test"].drop(columns=UNSCORED_COLUMNS, errors="ignore")
    predictions, columns = folder.arrays(trial, "predictions")["test"], dict[str, Any]()
    for target, place in sweep.described_targets.places.items():
        if target.name in DEFAULT_TARGETS and not target.classes:
            target = Target(target.name)
        else:
            columns[scale_column(target.name)] = target.stated_scale
        columns |= {target.name: target.on_own_scale(test[target.name])} | target.columns(
            predictions[:, place]
        )
    table = test.drop(columns=list(columns), errors="ignore").assign(**columns)
    # A pooled variant that some folds lack has no predictions for their clips.
    return table.dropna(subset=f"{sweep.targets[0]}_pred").reset_index(drop=True)


def _published(folder: RunFolder) -> list[Trial]:
    """The chosen trials behind the folder's models and tables."""
    return folder.read_sweep().chosen() if folder.has_sweep() else []


def _remove_summaries(folder: RunFolder) -> None:
    """The caller has checked the summaries. A table of predictions that a user has changed stays."""
    layout = predictions_layout(folder)
    for trial in _published(folder):
        if trial.kind == "emotion" and layout.may_replace(path := predictions_path(folder, trial)):
            path.unlink(missing_ok=True)
    for name in SUMMARIES:
        (folder.path / name).unlink(missing_ok=True)
