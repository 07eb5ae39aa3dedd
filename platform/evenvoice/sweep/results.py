"""A sweep's table of trials, and the settings that validation chooses from it."""

import uuid
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from evenvoice.corpora.manifest import is_synthetic
from evenvoice.emotion.selection import contenders
from evenvoice.emotion.space import GROUPING
from evenvoice.store.tables import write_csv
from evenvoice.sweep.corpus import Corpus
from evenvoice.sweep.folder import RunFolder, Sweep, Trial
from evenvoice.sweep.plan import Plan
from evenvoice.sweep.provenance import commit
from evenvoice.sweep.space import Space


def trials_table(folder: RunFolder, sweep: Sweep) -> pd.DataFrame:
    """The content of trials.csv."""
    rows, selected = [], set(sweep.selected)
    for trial in sweep.trials:
        result = folder.result(trial)
        status = "finished" if result else "failed" if trial.key in sweep.failures else "pending"
        row = {"trial": trial.key, "kind": trial.kind, "status": status, "selected": trial.key in selected}
        rows.append(row | trial.params | (result["metrics"] if result else {}))
    table = pd.DataFrame(rows)
    # Where the other kind of trial leaves gaps, whole numbers would otherwise be written as 20.0.
    whole = {name for trial in sweep.trials for name, value in trial.params.items() if isinstance(value, int)}
    return table.astype(dict.fromkeys(whole, "Int64"))


def begin(folder: RunFolder, space: Space, corpus: Corpus, plan: Plan) -> Sweep:
    """Record what is about to run. Trials from the folder's earlier settings stay on disk."""
    sweep = Sweep(
        id=folder.read_sweep().id if folder.has_sweep() else uuid.uuid4().hex,
        commit=commit(),
        space=space.model_dump(mode="json"),
        synthetic=is_synthetic(corpus.clips),
        trials=list(plan.trials.values()),
        notes=plan.notes,
        targets=list(plan.emotion.targets) if plan.emotion else [],
        labels=plan.label_scores(),
        clusters=plan.clusters,
    )
    folder.write_sweep(sweep)
    if plan.clips is not None:
        folder.write_clips(plan.clips)
    return sweep


def conclude(folder: RunFolder, sweep: Sweep, failures: dict[str, str]) -> Sweep:
    """Choose among the finished trials, and write trials.csv and the chosen models' predictions."""
    sweep = sweep.model_copy(update={"failures": failures, "selected": list(_choose(folder, sweep))})
    _write_predictions(folder, sweep)
    write_csv(trials_table(folder, sweep), folder.path / "trials.csv")
    folder.write_sweep(sweep)
    return sweep


def _choose(folder: RunFolder, sweep: Sweep) -> Iterator[str]:
    contests: dict[tuple, dict[tuple, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in sweep.trials:
        contest = trial.params.get("variant"), trial.params.get("method"), trial.params.get("bits")
        setting = tuple(item for item in trial.params.items() if item[0] != "seed")
        contests[contest][setting].append(trial)
    for (variant, _, _), by_setting in contests.items():
        settings = list(by_setting.values())
        if variant:
            grouping = GROUPING[variant]
            unfairness = _validation(folder, settings, f"discrimination_{grouping}") if grouping else None
            share = float(settings[0][0].params["ccc_share"])
            best = contenders(_validation(folder, settings, "ccc"), unfairness, share)
        else:
            best = contenders(_validation(folder, settings, "top1"), None, 1)
        yield from (trial.key for choice in best[:1] for trial in settings[choice])


def _validation(folder: RunFolder, settings: list[list[Trial]], figure: str) -> np.ndarray:
    """Each setting's mean over its seeds. It is NaN, and so never chosen, unless all of them finished."""

    def value(trial: Trial) -> float:
        result = folder.result(trial)
        return result["metrics"][f"valid/{figure}"] if result else np.nan

    return np.array([np.mean([value(trial) for trial in seeds]) for seeds in settings])


def predictions_table(folder: RunFolder, sweep: Sweep, trial: Trial, clips: pd.DataFrame) -> pd.DataFrame:
    """An emotion trial's predictions for the test clips, beside their labels and groups."""
    test = clips[clips["split"] == "test"].drop(columns=["path", "split", "start", "end"], errors="ignore")
    table = test.drop(columns=sweep.targets)
    for target, predicted in zip(sweep.targets, folder.arrays(trial, "predictions")["test"].T, strict=True):
        table[target], table[f"{target}_pred"] = test[target], predicted
    return table.reset_index(drop=True)


def _write_predictions(folder: RunFolder, sweep: Sweep) -> None:
    chosen = {
        f"{trial.params['variant']}-seed{trial.params['seed']}.csv": trial
        for trial in sweep.trials
        if trial.kind == "emotion" and trial.key in sweep.selected
    }
    for variant in GROUPING:
        for outdated in (folder.path / "predictions").glob(f"{variant}-seed*.csv"):
            outdated.unlink()
    clips = folder.read_clips() if chosen else pd.DataFrame()
    for name, trial in chosen.items():
        write_csv(predictions_table(folder, sweep, trial, clips), folder.path / "predictions" / name)
