"""The variants that train nothing: `shrunk` and `calibrated` adjust the chosen baseline's predictions."""

from collections.abc import Mapping
from itertools import chain

import numpy as np
import pandas as pd

from evenvoice.corpora.targets import Targets
from evenvoice.emotion.calibration import (
    ErrorSizes,
    Removal,
    calibrate,
    error_sizes,
    fit_removal,
    voice_codes,
)
from evenvoice.emotion.data import calibration_sets
from evenvoice.emotion.scoring import metrics_in, score
from evenvoice.emotion.shrinking import centre_of, shrink
from evenvoice.emotion.space import EmotionSpace
from evenvoice.emotion.variants import VARIANTS
from evenvoice.results.choice import choose
from evenvoice.results.folder import RunFolder, Trial
from evenvoice.store.digests import digest
from evenvoice.store.results import TrialResult
from evenvoice.sweep.plan import Plan

CALIBRATE_BY = "calibrate_by"
"""The parameter of a `calibrated` trial that goes by speakers. One that goes by clusters lacks it."""


def adjust_baselines(
    folder: RunFolder, baselines: list[Trial], section: EmotionSpace | None, plan: Plan, commit: str
) -> tuple[list[Trial], list[Trial]]:
    """Save a trial for each adjustment and seed. Returns them all, and those that validation chooses."""
    if not (section and plan.emotion and baselines):
        return [], []

    way: dict[str, str] = {CALIBRATE_BY: "speakers"} if section.calibrate_by == "speakers" else {}

    def saved(variant: str, settings: dict[str, float]) -> list[Trial]:
        own = settings | (way if variant == "calibrated" else {})
        return adjusted_trials(folder, baselines, variant, str(plan.variants[variant]), own, plan, commit)

    grid = section.adjustments(plan.variants)
    trials = [trial for variant, name, value in grid for trial in saved(variant, {name: value})]
    chosen = choose(folder, [trial for trial in trials if trial.name == "shrunk"])
    if "calibrated" not in plan.variants:
        return trials, chosen
    if (fixed := section.fixed_share) is not None:
        return trials, chosen + [trial for trial in trials if trial.params.get("share") == fixed]
    valid = [folder.arrays(baseline, "predictions")["valid"] for baseline in baselines]
    calibrated = saved("calibrated", _validated_removal(valid, plan, way, max(section.shares)))
    return trials + calibrated, chosen + calibrated


def adjusted_trials(
    folder: RunFolder,
    baselines: list[Trial],
    variant: str,
    groups: str,
    settings: Mapping[str, float | str],
    plan: Plan,
    commit: str,
) -> list[Trial]:
    """Save one adjustment of each baseline."""
    own, trials = {"variant": variant, "groups": groups, **settings}, []
    for baseline in baselines:
        key = digest(baseline.key, own, VARIANTS[variant].version)[:16]
        trials.append(trial := baseline.model_copy(update={"key": key, "params": baseline.params | own}))
        if not folder.is_finished(trial):
            folder.save(trial, _adjust(folder.arrays(baseline, "predictions"), trial, plan), commit)
    return trials


def removal_of(params: Mapping[str, object], targets: Targets, baseline: Mapping[str, np.ndarray]) -> Removal:
    """What a `calibrated` trial removes from its baseline's saved predictions.

    One that validation did not fit has one share and no limit.
    """
    return Removal(
        np.array([params.get(f"share_{target}", params["share"]) for target in targets.outputs], float),
        np.array([params.get(f"limit_{target}", np.inf) for target in targets.outputs], float),
        centre_of(baseline).astype(float),
    )


def error_sizes_in(figures: Mapping[str, float], targets: Targets) -> list[tuple[float, ...]] | None:
    """The `ErrorSizes` among a `calibrated` trial's figures, if it has validation figures."""
    keys = _error_keys(targets)
    return [tuple(figures[key] for key in part) for part in keys] if keys[0][0] in figures else None


def _error_keys(targets: Targets) -> list[list[str]]:
    return [[f"valid/{part}_error/{output}" for output in targets.outputs] for part in ErrorSizes._fields]


def _voices(clips: pd.DataFrame, params: Mapping[str, object]) -> np.ndarray:
    return voice_codes(clips["speaker" if params.get(CALIBRATE_BY) == "speakers" else "cluster"])


def _validated_removal(
    seeds: list[np.ndarray], plan: Plan, way: Mapping[str, str], largest_share: float
) -> dict[str, float]:
    """As a trial's parameters. `share` is the mean of the outputs' own."""
    assert plan.emotion and plan.clips is not None
    valid, settings = plan.emotion.valid, dict[str, float]()
    voices, speakers = (
        _voices(plan.clips.iloc[valid.rows], way),
        valid.scored_groups[str(plan.variants["calibrated"])],
    )
    shares, limits, _ = map(
        np.asarray, fit_removal(np.stack(seeds, 1), voices, valid.labels, speakers, largest_share)
    )
    for target, share, limit in zip(plan.emotion.targets.outputs, shares, limits, strict=True):
        settings |= {f"share_{target}": float(share), f"limit_{target}": float(limit)}
    return {"share": round(float(shares.mean()), 3)} | settings


def _adjust(baseline: dict[str, np.ndarray], trial: Trial, plan: Plan) -> TrialResult:
    assert plan.emotion and plan.clips is not None
    metrics: dict[str, float] = {}
    predictions = {}
    for name, split in plan.emotion.held_out.items():
        if trial.name == "shrunk":
            predictions[name] = shrink(baseline[name], centre_of(baseline), float(trial.params["scale"]))
        else:
            clips, removal = plan.clips.iloc[split.rows], removal_of(trial.params, split.targets, baseline)
            predictions[name] = split.targets.with_probabilities(
                calibrate(baseline[name], _voices(clips, trial.params), calibration_sets(clips), removal)
            )
        metrics |= score(predictions[name], split, name, metrics_in(trial.params))
    if trial.name == "calibrated" and "valid" in predictions:
        valid = plan.emotion.valid
        sizes = error_sizes(
            predictions["valid"] - valid.labels, valid.scored_groups[str(trial.params["groups"])]
        )
        metrics |= dict(
            zip(chain(*_error_keys(valid.targets)), np.array(sizes).ravel().tolist(), strict=True)
        )
    return TrialResult(metrics=metrics, predictions=predictions)
