"""Joins the folds of a cross-validation into one sweep, in which each fold is a named test set."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evenvoice.corpora.targets import Targets
from evenvoice.emotion.data import TEST_SET, Split, split_of
from evenvoice.emotion.scoring import label_scores, metrics_in, score
from evenvoice.results.folder import FOLDS, RunFolder, Sweep, Trial
from evenvoice.results.publishing import new_sweep
from evenvoice.results.recommendation import rank_variants
from evenvoice.store.digests import digest
from evenvoice.store.results import TrialResult

_NO_COMMON_TARGET = "no target has labels in every fold"


class FinalModels(NamedTuple):
    """The models that were trained on all folds. Their trials are in the cross-validation's own folder."""

    sweep: Sweep
    clips: pd.DataFrame
    """Their training clips, and any test clips of other corpora."""

    def trial_like(self, trial: Trial) -> Trial | None:
        """The one of the same variant and seed."""
        alike = (one for one in self.sweep.chosen(trial.kind) if one.contest == trial.contest)
        return next((one for one in alike if one.params["seed"] == trial.params["seed"]), None)


def common_targets(sweeps: Sequence[Sweep]) -> Targets:
    return sweeps[0].described_targets.among(set.intersection(*({*one.targets} for one in sweeps)))


def join_folds(
    folder: RunFolder,
    names: Sequence[str],
    space: dict[str, Any],
    min_group_clips: int | None,
    final: FinalModels | None = None,
) -> tuple[Sweep, pd.DataFrame | None]:
    """Save a trial for each variant or code and seed. Each fold adds what its own validation chose.

    A variant that some folds' data could not support has figures for the other folds, and none for all clips.
    The test sets of the `final` models stand beside the folds, and do not count among all clips.
    `min_group_clips` is None for a sweep without emotion models.
    Returns the pooled sweep, and its test clips if it has emotion results.
    """
    folds = {name: folder.fold(name) for name in names}
    sweeps = {name: fold.read_sweep() for name, fold in folds.items()}
    first_fold, targets = sweeps[names[0]], common_targets(list(sweeps.values()))
    pooled = new_sweep(folder, space, synthetic=first_fold.synthetic, notes=_notes(sweeps))
    clips = None
    if min_group_clips is not None and targets:
        partial = {name for sweep in sweeps.values() for name in sweep.targets} - {*targets.names}
        clips = _test_clips(folds, final).drop(columns=list(partial), errors="ignore")
        of_folds = clips[TEST_SET].isin(names).to_numpy()
        test = split_of(clips, "test", min_group_clips, targets, first_fold.groups)
        whole = split_of(
            clips[of_folds].drop(columns=TEST_SET), "test", min_group_clips, targets, first_fold.groups
        )
        pooled.describe(targets, first_fold.groups)
        pooled.other_sets = [name for name in test.parts if name not in names]
        pooled.labels = label_scores(test) | label_scores(whole)
        if pooled.other_sets:
            pooled.notes.append(
                f"The figures for {', '.join(pooled.other_sets)} are those of the models trained on all "
                "folds. The pooled figures are over the folds alone."
            )
    variants: dict[str, list[str]] = {name: [] for name in names}
    for chosen in _chosen(sweeps):
        first, lacking = next(iter(chosen.values())), [name for name in names if name not in chosen]
        last = final.trial_like(first) if final else None
        if first.kind == "emotion" and targets and not any(sweeps[name].failures for name in lacking):
            predictions = np.full(test.labels.shape, np.nan, np.float32)
            for name, trial in chosen.items():
                own = folds[name].arrays(trial, "predictions")["test"]
                predictions[test.parts[name].rows] = own[
                    :, sweeps[name].described_targets.of_outputs(targets.names)
                ]
                variants[name].append(trial.name)
            if last and pooled.other_sets:
                predictions[~of_folds] = folder.arrays(last, "predictions")["test"]
            metrics = _scores(predictions, whole, test.parts, metrics_in(first.params))
            validation = {} if lacking else _mean_metrics(folds, chosen, "valid")
            result = TrialResult(metrics=metrics | validation, predictions={"test": predictions})
        elif first.kind == "codes" and not lacking:
            result = TrialResult(metrics=_mean_metrics(folds, chosen, "test"))
        else:
            reason = f"fold {', '.join(lacking)} has no result for it" if lacking else _NO_COMMON_TARGET
            pooled.notes.append(f"Left out {first.name}: {reason}.")
            continue
        pooled.trials.append(trial := _joined(list(chosen), list(chosen.values()), last))
        folder.save(trial, result, pooled.commit)
    pooled.notes = list(dict.fromkeys(pooled.notes + partial_variant_notes(variants)))
    pooled.selected = [trial.key for trial in pooled.trials]
    if clips is not None:
        validated = [(fold, sweeps[name], fold.read_clips()) for name, fold in folds.items()]
        pooled.ranking = rank_variants(folder, pooled, validated)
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


def _scores(
    predictions: np.ndarray, whole: Split, sets: dict[str, Split], metrics: list[str]
) -> dict[str, float]:
    """A figure over only some folds could not be compared with the other variants', so there is none."""
    scores: dict[str, float] = {}
    for name, split in ({"test": whole} | {f"test/{name}": own for name, own in sets.items()}).items():
        if not np.isnan(predictions[split.rows]).any():
            scores |= score(predictions[split.rows], split, name, metrics)
    return scores


def _joined(names: Sequence[str], chosen: Sequence[Trial], final: Trial | None) -> Trial:
    """Make one trial of the folds' chosen ones, with the parameters on which they all agree."""
    agreed = [item for item in chosen[0].params.items() if all(item in t.params.items() for t in chosen)]
    return Trial(
        key=digest(names, [trial.key for trial in chosen], *([final.key] if final else []))[:16],
        kind=chosen[0].kind,
        params=dict(agreed) | {"folds": len(names)},
        data_fingerprint=digest([trial.data_fingerprint for trial in chosen]),
    )


def _test_clips(folds: Mapping[str, RunFolder], final: FinalModels | None) -> pd.DataFrame:
    """Those of the folds come first."""
    parts = [fold.read_clips().assign(**{TEST_SET: name}) for name, fold in folds.items()]
    clips = pd.concat([own[own["split"] == "test"] for own in (*parts, *([final.clips] if final else []))])
    if "cluster" in clips:
        clips["cluster"] = clips[TEST_SET] + "/" + clips["cluster"]
    return clips.reset_index(drop=True)


def _mean_metrics(
    folds: Mapping[str, RunFolder], chosen: Mapping[str, Trial], split: str
) -> dict[Any, float]:
    """Folds have their own galleries and overlapping validation clips, so such figures are averaged."""
    results = [folds[name].result(trial) for name, trial in chosen.items()]
    figures = pd.DataFrame([result["metrics"] for result in results if result])
    return figures.filter(regex=f"^{split}/").mean(skipna=False).to_dict()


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
