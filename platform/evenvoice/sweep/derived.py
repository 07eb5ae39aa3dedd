"""The variants that train nothing: `shrunk` and `calibrated` adjust the chosen baseline's predictions."""

from itertools import takewhile

import numpy as np

from evenvoice.emotion.adjustments import calibrate_apart, shrink, worsens_residuals
from evenvoice.emotion.data import Split, calibration_sets
from evenvoice.emotion.scoring import score
from evenvoice.store.digests import digest
from evenvoice.store.results import TrialResult
from evenvoice.sweep.choice import by_setting, choose
from evenvoice.sweep.folder import RunFolder, Trial
from evenvoice.sweep.plan import Plan
from evenvoice.sweep.space import Space


def derive(
    folder: RunFolder, baselines: list[Trial], space: Space, plan: Plan, commit: str
) -> tuple[list[Trial], list[Trial]]:
    """Save a trial for each adjustment and seed. Returns them all, and those that validation chooses."""
    if not (space.emotion and plan.emotion and baselines):
        return [], []
    trials = []
    for variant, name, value in space.emotion.adjustments(plan.variants):
        for baseline in baselines:
            params = baseline.params | {
                "variant": variant,
                "groups": str(plan.variants[variant]),
                name: value,
            }
            trial = baseline.model_copy(
                update={"key": digest(baseline.key, variant, value)[:16], "params": params}
            )
            if not folder.is_finished(trial):
                folder.save(
                    trial, _adjust(folder.arrays(baseline, "predictions"), variant, value, plan), commit
                )
            trials.append(trial)
    shrunk, calibrated = ([trial for trial in trials if name in trial.params] for name in ("scale", "share"))
    return trials, choose(folder, shrunk) + _choose_share(folder, by_setting(calibrated), plan.emotion.valid)


def _adjust(baseline: dict[str, np.ndarray], variant: str, value: float, plan: Plan) -> TrialResult:
    assert plan.emotion and plan.clips is not None
    metrics: dict[str, float] = {}
    predictions = {}
    for name, split in ("test", plan.emotion.test), ("valid", plan.emotion.valid):
        if variant == "shrunk":
            predictions[name] = shrink(baseline[name], baseline["valid"].mean(0), value)
        else:
            clips = plan.clips.iloc[split.rows]
            clusters, sets = clips["cluster"].to_numpy(), calibration_sets(clips)
            predictions[name] = calibrate_apart(baseline[name], clusters, sets, value)
        metrics |= score(predictions[name], split, name, plan.emotion.targets)
    return TrialResult(metrics=metrics, predictions=predictions)


def _choose_share(folder: RunFolder, settings: list[list[Trial]], valid: Split) -> list[Trial]:
    """The largest share before the first that erases real differences. The shares rise from 0."""

    def predictions(seeds: list[Trial]) -> np.ndarray:
        return np.stack([folder.arrays(trial, "predictions")["valid"] for trial in seeds], axis=1)

    if not settings:
        return []
    original, speakers = predictions(settings[0]), valid.groups[str(settings[0][0].params["groups"])]
    *_, largest = takewhile(
        lambda seeds: not worsens_residuals(predictions(seeds), original, valid.labels, speakers), settings
    )
    return largest
