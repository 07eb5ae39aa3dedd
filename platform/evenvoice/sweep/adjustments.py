"""The variants that train nothing: `shrunk` and `calibrated` adjust the chosen baseline's predictions."""

from collections.abc import Mapping

import numpy as np

from evenvoice.corpora.targets import Targets
from evenvoice.emotion.calibration import Removal, calibrate, choose_removal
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


def adjust_baselines(
    folder: RunFolder, baselines: list[Trial], section: EmotionSpace | None, plan: Plan, commit: str
) -> tuple[list[Trial], list[Trial]]:
    """Save a trial for each adjustment and seed. Returns them all, and those that validation chooses."""
    if not (section and plan.emotion and baselines):
        return [], []

    def saved(variant: str, settings: dict[str, float]) -> list[Trial]:
        return adjusted_trials(
            folder, baselines, variant, str(plan.variants[variant]), settings, plan, commit
        )

    grid = section.adjustments(plan.variants)
    trials = [trial for variant, name, value in grid for trial in saved(variant, {name: value})]
    chosen = choose(folder, [trial for trial in trials if trial.name == "shrunk"])
    if "calibrated" not in plan.variants:
        return trials, chosen
    if (fixed := section.fixed_share) is not None:
        return trials, chosen + [trial for trial in trials if trial.params.get("share") == fixed]
    valid = [folder.arrays(baseline, "predictions")["valid"] for baseline in baselines]
    calibrated = saved("calibrated", _validated_removal(valid, plan, max(section.shares)))
    return trials + calibrated, chosen + calibrated


def adjusted_trials(
    folder: RunFolder,
    baselines: list[Trial],
    variant: str,
    groups: str,
    settings: dict[str, float],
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


def removal_of(params: Mapping[str, object], targets: Targets) -> Removal:
    """What a `calibrated` trial removes. One that validation did not fit has one share and no limit."""
    return Removal(
        np.array([params.get(f"share_{target}", params["share"]) for target in targets.outputs], float),
        np.array([params.get(f"limit_{target}", np.inf) for target in targets.outputs], float),
    )


def _validated_removal(seeds: list[np.ndarray], plan: Plan, largest_share: float) -> dict[str, float]:
    """As a trial's parameters. `share` is the mean of the outputs' own."""
    assert plan.emotion and plan.clips is not None
    valid, settings, shares = plan.emotion.valid, dict[str, float](), []
    predictions, clusters = np.stack(seeds, 1), plan.clips["cluster"].to_numpy()[valid.rows]
    for at, target in enumerate(plan.emotion.targets.outputs):
        speakers = valid.scored_groups[str(plan.variants["calibrated"])][at]
        share, limit = choose_removal(
            predictions[..., at], clusters, valid.labels[:, at], speakers, largest_share
        )
        settings |= {f"share_{target}": share, f"limit_{target}": limit}
        shares.append(share)
    return {"share": round(sum(shares) / len(shares), 3)} | settings


def _adjust(baseline: dict[str, np.ndarray], trial: Trial, plan: Plan) -> TrialResult:
    assert plan.emotion and plan.clips is not None
    metrics: dict[str, float] = {}
    predictions = {}
    for name, split in plan.emotion.held_out.items():
        if trial.name == "shrunk":
            predictions[name] = shrink(baseline[name], centre_of(baseline), float(trial.params["scale"]))
        else:
            clips, removal = plan.clips.iloc[split.rows], removal_of(trial.params, plan.emotion.targets)
            clusters, sets = clips["cluster"].to_numpy(), calibration_sets(clips)
            predictions[name] = split.targets.with_probabilities(
                calibrate(baseline[name], clusters, sets, removal)
            )
        metrics |= score(predictions[name], split, name, metrics_in(trial.params))
    return TrialResult(metrics=metrics, predictions=predictions)
