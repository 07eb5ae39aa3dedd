"""The one setting that validation chooses for each variant, and for each method and width."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from evenvoice.emotion.selection import accuracy_key, contenders
from evenvoice.emotion.variants import variant_named
from evenvoice.results.folder import RunFolder, Trial

# `robust` aims at even errors that cost no accuracy, so it may give up only what its copies gain.
ROBUST_SHARE = 0.99


def choose(folder: RunFolder, trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials of the chosen settings, on all their seeds."""
    contests: dict[tuple, list[Trial]] = defaultdict(list)
    for trial in trials:
        contests[trial.contest].append(trial)
    chosen = []
    for rivals in contests.values():
        settings, params = by_setting(rivals), rivals[0].params
        if rivals[0].kind == "codes":
            best = contenders(_validation(folder, settings, "top1"), None, 1)
        else:
            groups, results = params.get("groups"), filter(None, map(folder.result, rivals))
            key = accuracy_key(next(results, {"metrics": {}})["metrics"], groups).removeprefix("valid/")
            unfairness = _validation(folder, settings, f"discrimination_{groups}") if groups else None
            accuracy = _validation(folder, settings, key)
            best = contenders(accuracy, unfairness, float(params["ccc_share"]))
            if variant_named(rivals[0].name, groups).perturbs:
                residual = _validation(folder, settings, "discrimination_residual")
                # Without validation speakers to compare, accuracy decides alone.
                best = contenders(accuracy, residual, ROBUST_SHARE) or best
        chosen += settings[best[0]] if best else []
    return chosen


def by_setting(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Group the trials that differ only in their seed."""
    settings = defaultdict(list)
    for trial in trials:
        settings[tuple(item for item in trial.params.items() if item[0] != "seed")].append(trial)
    return list(settings.values())


def _validation(folder: RunFolder, settings: list[list[Trial]], figure: str) -> np.ndarray:
    """Each setting's mean over the seeds that all settings have. In a search, that is the first.

    It is NaN, and so never chosen, unless all of the setting's own seeds finished.
    """
    shared = set.intersection(*({trial.params["seed"] for trial in seeds} for seeds in settings))

    def value(trial: Trial) -> float:
        result = folder.result(trial)
        return result["metrics"].get(f"valid/{figure}", np.nan) if result else np.nan

    def mean(seeds: list[Trial]) -> float:
        values = np.array([value(trial) for trial in seeds])
        is_shared = [trial.params["seed"] in shared for trial in seeds]
        return np.nan if np.isnan(values).any() else values[is_shared].mean()

    return np.array([mean(seeds) for seeds in settings])
