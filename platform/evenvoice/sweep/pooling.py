"""Joins the folds of a cross-validation into one sweep, in which each fold is a named test set."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from evenvoice.corpora.manifest import TARGETS
from evenvoice.emotion.data import TEST_SET, split_of
from evenvoice.emotion.scoring import label_scores, score
from evenvoice.store.digests import digest
from evenvoice.store.results import TrialResult
from evenvoice.sweep.folder import FOLDS, RunFolder, Sweep, Trial
from evenvoice.sweep.results import new_sweep
from evenvoice.sweep.space import Space


def pool(folder: RunFolder, space: Space, names: Sequence[str]) -> Sweep:
    """Save a trial for each variant or code and seed. Each fold adds what its own validation chose."""
    folds = [folder.fold(name) for name in names]
    sweeps = [fold.read_sweep() for fold in folds]
    targets = [target for target in TARGETS if all(target in sweep.targets for sweep in sweeps)]
    pooled = new_sweep(folder, space, synthetic=sweeps[0].synthetic, notes=_notes(names, sweeps))
    if space.emotion and targets:
        folder.write_clips(clips := _test_clips(names, folds, targets))
        test = split_of(clips, "test", space.emotion.min_group_clips)
        pooled.targets, pooled.labels = targets, label_scores(test, targets)
    for chosen in _chosen(sweeps):
        if len(chosen) < len(folds) or (chosen[0].kind == "emotion" and not targets):
            pooled.notes.append(f"Left out {chosen[0].name}: not every fold has a result for it.")
            continue
        if chosen[0].kind == "emotion":
            predictions = np.concatenate(
                [
                    fold.arrays(trial, "predictions")["test"][:, np.isin(sweep.targets, targets)]
                    for fold, sweep, trial in zip(folds, sweeps, chosen, strict=True)
                ]
            )
            result = TrialResult(
                metrics=score(predictions, test, "test", targets), predictions={"test": predictions}
            )
        else:
            result = TrialResult(metrics=_mean_metrics(folds, chosen))
        pooled.trials.append(trial := _joined(names, chosen))
        folder.save(trial, result, pooled.commit)
    pooled.notes = list(dict.fromkeys(pooled.notes))
    pooled.selected = [trial.key for trial in pooled.trials]
    return pooled


def _chosen(sweeps: Sequence[Sweep]) -> list[list[Trial]]:
    by_contest = defaultdict(list)
    for sweep in sweeps:
        for trial in sweep.chosen():
            by_contest[trial.contest, trial.params["seed"]].append(trial)
    return list(by_contest.values())


def _joined(names: Sequence[str], chosen: Sequence[Trial]) -> Trial:
    """It has the parameters that all folds agree on."""
    agreed = [item for item in chosen[0].params.items() if all(item in t.params.items() for t in chosen)]
    return Trial(
        key=digest(names, [trial.key for trial in chosen])[:16],
        kind=chosen[0].kind,
        params=dict(agreed) | {"folds": len(names)},
        data_fingerprint=digest([trial.data_fingerprint for trial in chosen]),
    )


def _test_clips(names: Sequence[str], folds: Sequence[RunFolder], targets: list[str]) -> pd.DataFrame:
    tested = [fold.read_clips().query("split == 'test'") for fold in folds]
    clips = pd.concat([own.assign(**{TEST_SET: name}) for name, own in zip(names, tested, strict=True)])
    if "cluster" in clips:
        clips["cluster"] = clips[TEST_SET] + "/" + clips["cluster"]
    partial = [target for target in TARGETS if target not in targets]
    return clips.drop(columns=partial, errors="ignore").reset_index(drop=True)


def _mean_metrics(folds: Sequence[RunFolder], chosen: Sequence[Trial]) -> dict[Any, float]:
    """Each fold has its own gallery, so retrieval is averaged and not pooled."""
    results = [fold.result(trial) for fold, trial in zip(folds, chosen, strict=True)]
    figures = pd.DataFrame([result["metrics"] for result in results if result])
    return figures.filter(regex="^test/").mean(skipna=False).to_dict()


def _notes(names: Sequence[str], sweeps: Sequence[Sweep]) -> list[str]:
    said_by = defaultdict(list)
    for name, sweep in zip(names, sweeps, strict=True):
        failed = [f"{len(sweep.failures)} trials failed, and could not be chosen."] * bool(sweep.failures)
        for note in sweep.notes + failed:
            said_by[note].append(name)
    return [
        f"Cross-validation in {len(names)} folds, each with its own models and settings under {FOLDS}/.",
        *(note if own == list(names) else f"Fold {', '.join(own)}: {note}" for note, own in said_by.items()),
    ]
