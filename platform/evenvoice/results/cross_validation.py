"""Joins the folds of a cross-validation into one sweep, in which each fold is a named test set."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from evenvoice.emotion.data import TEST_SET, Split, split_of
from evenvoice.emotion.scoring import label_scores, metrics_in, score
from evenvoice.results.folder import FOLDS, RunFolder, Sweep, Trial
from evenvoice.results.publishing import new_sweep
from evenvoice.store.digests import digest
from evenvoice.store.results import TrialResult

_NO_COMMON_TARGET = "no target has labels in every fold"


def join_folds(
    folder: RunFolder, names: Sequence[str], space: dict[str, Any], min_group_clips: int | None
) -> tuple[Sweep, pd.DataFrame | None]:
    """Save a trial for each variant or code and seed. Each fold adds what its own validation chose.

    A variant that some folds' data could not support has figures for the other folds, and none for all clips.
    `min_group_clips` is None for a sweep without emotion models.
    Returns the pooled sweep, and its test clips if it has emotion results.
    """
    folds = {name: folder.fold(name) for name in names}
    sweeps = {name: fold.read_sweep() for name, fold in folds.items()}
    first_fold = sweeps[names[0]]
    targets = first_fold.described_targets.among(
        set.intersection(*({*one.targets} for one in sweeps.values()))
    )
    pooled = new_sweep(folder, space, synthetic=first_fold.synthetic, notes=_notes(sweeps))
    clips = None
    if min_group_clips is not None and targets:
        partial = {name for sweep in sweeps.values() for name in sweep.targets} - {*targets.names}
        clips = _test_clips(folds).drop(columns=list(partial))
        test = split_of(clips, "test", min_group_clips, targets, first_fold.groups)
        pooled.describe(targets, first_fold.groups)
        pooled.labels = label_scores(test)
    variants: dict[str, list[str]] = {name: [] for name in names}
    for chosen in _chosen(sweeps):
        first, lacking = next(iter(chosen.values())), [name for name in names if name not in chosen]
        if first.kind == "emotion" and targets and not any(sweeps[name].failures for name in lacking):
            predictions = np.full(test.labels.shape, np.nan, np.float32)
            for name, trial in chosen.items():
                own = folds[name].arrays(trial, "predictions")["test"]
                predictions[test.parts[name].rows] = own[
                    :, sweeps[name].described_targets.of_outputs(targets.names)
                ]
                variants[name].append(trial.name)
            result = TrialResult(
                metrics=_scores(predictions, test, metrics_in(first.params)),
                predictions={"test": predictions},
            )
        elif first.kind == "codes" and not lacking:
            result = TrialResult(metrics=_mean_metrics(folds, chosen))
        else:
            reason = f"fold {', '.join(lacking)} has no result for it" if lacking else _NO_COMMON_TARGET
            pooled.notes.append(f"Left out {first.name}: {reason}.")
            continue
        pooled.trials.append(trial := _joined(list(chosen), list(chosen.values())))
        folder.save(trial, result, pooled.commit)
    pooled.notes = list(dict.fromkeys(pooled.notes + partial_variant_notes(variants)))
    pooled.selected = [trial.key for trial in pooled.trials]
    return pooled, clips


def notes_by_fold(notes: Mapping[str, Iterable[str]]) -> list[str]:
    """Each of the folds' notes once. One that does not hold for all folds names its own."""
    return [
        note if len(folds) == len(notes) else f"Fold {', '.join(folds)}: {note}"
        for note, folds in _folds_of(notes).items()
    ]


def partial_variant_notes(variants: Mapping[str, Iterable[str]]) -> list[str]:
    """Given each fold's variants, what becomes of those that only some folds have."""
    partial = defaultdict(list)
    for variant, folds in _folds_of(variants).items():
        if len(folds) < len(variants):
            partial[", ".join(folds)].append(variant)
    return [
        f"Only fold {folds} can score {', '.join(names)}. See each fold's own figures: the pooled ones are "
        "for the variants that every fold has."
        for folds, names in partial.items()
    ]


def _folds_of(by_fold: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    folds = defaultdict(list)
    for fold, texts in by_fold.items():
        for text in dict.fromkeys(texts):
            folds[text].append(fold)
    return folds


def _chosen(sweeps: Mapping[str, Sweep]) -> list[dict[str, Trial]]:
    """For each variant or code and seed, the chosen trial of each fold that has one."""
    by_contest: dict[tuple, dict[str, Trial]] = defaultdict(dict)
    for name, sweep in sweeps.items():
        for trial in sweep.chosen():
            by_contest[trial.contest, trial.params["seed"]][name] = trial
    return list(by_contest.values())


def _scores(predictions: np.ndarray, test: Split, metrics: list[str]) -> dict[str, float]:
    """A figure over only some folds could not be compared with the other variants', so there is none."""
    if not np.isnan(predictions).any():
        return score(predictions, test, "test", metrics)
    scores: dict[str, float] = {}
    for name, fold in test.parts.items():
        if not np.isnan(predictions[fold.rows]).any():
            scores |= score(predictions[fold.rows], fold, f"test/{name}", metrics)
    return scores


def _joined(names: Sequence[str], chosen: Sequence[Trial]) -> Trial:
    """Make one trial of the folds' chosen ones, with the parameters on which they all agree."""
    agreed = [item for item in chosen[0].params.items() if all(item in t.params.items() for t in chosen)]
    return Trial(
        key=digest(names, [trial.key for trial in chosen])[:16],
        kind=chosen[0].kind,
        params=dict(agreed) | {"folds": len(names)},
        data_fingerprint=digest([trial.data_fingerprint for trial in chosen]),
    )


def _test_clips(folds: Mapping[str, RunFolder]) -> pd.DataFrame:
    clips = pd.concat(
        [
            fold.read_clips().query("split == 'test'").assign(**{TEST_SET: name})
            for name, fold in folds.items()
        ]
    )
    if "cluster" in clips:
        clips["cluster"] = clips[TEST_SET] + "/" + clips["cluster"]
    return clips.reset_index(drop=True)


def _mean_metrics(folds: Mapping[str, RunFolder], chosen: Mapping[str, Trial]) -> dict[Any, float]:
    """Each fold has its own gallery, so retrieval is averaged and not pooled."""
    results = [folds[name].result(trial) for name, trial in chosen.items()]
    figures = pd.DataFrame([result["metrics"] for result in results if result])
    return figures.filter(regex="^test/").mean(skipna=False).to_dict()


def _notes(sweeps: Mapping[str, Sweep]) -> list[str]:
    notes = {
        name: sweep.notes
        + [f"{len(sweep.failures)} trials failed, and could not be chosen."] * bool(sweep.failures)
        for name, sweep in sweeps.items()
    }
    return [
        f"Cross-validation in {len(sweeps)} folds, each with its own models and settings under {FOLDS}/.",
        *notes_by_fold(notes),
    ]
