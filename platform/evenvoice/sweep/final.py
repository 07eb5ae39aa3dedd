"""A cross-validation's final models: what its folds chose, trained once more on all of their clips."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import mean, median_high

import pandas as pd

from evenvoice.dataset.corpus import Corpus
from evenvoice.emotion.space import EmotionTrial
from evenvoice.emotion.variants import variant_named
from evenvoice.results.cross_validation import FinalModels, common_targets
from evenvoice.results.folder import RunFolder, Sweep, Trial
from evenvoice.sweep.adjustments import CALIBRATE_BY, adjusted_trials
from evenvoice.sweep.plan import Plan, plan_without_choices

Choices = dict[str, dict[RunFolder, list[Trial]]]
"""For each variant, the trials that each fold chose, one a seed."""


def choices_of(folds: Sequence[RunFolder]) -> Choices:
    """Of the emotion variants that every fold has. Any other has no cross-validated figure."""
    choices: Choices = defaultdict(lambda: defaultdict(list))
    for fold in folds:
        for trial in fold.read_sweep().chosen("emotion"):
            choices[trial.name][fold].append(trial)
    return {name: own for name, own in choices.items() if len(own) == len(folds)}


def plan_final(choices: Choices, corpus: Corpus, clips: pd.DataFrame) -> Plan:
    """Each trained variant gets the folds' most central setting, and the median of that setting's epochs."""
    trials: list[EmotionTrial] = []
    for name, by_fold in choices.items():
        if variant_named(name).is_adjustment:
            continue
        central = most_central([_setting(seeds[0]) for seeds in by_fold.values()])
        alike = {fold: seeds for fold, seeds in by_fold.items() if _setting(seeds[0]) == central}
        results = [fold.result(trial) for fold, seeds in alike.items() for trial in seeds]
        epochs = median_high(int(result["metrics"]["chosen_epoch"]) for result in results if result)
        trials += [EmotionTrial.of(one.params | {"epochs": epochs}) for one in next(iter(alike.values()))]
    targets = common_targets([fold.read_sweep() for fold in next(iter(choices.values()))])
    return plan_without_choices(trials, replace(corpus, targets=targets), clips)


def conclude_final(
    folder: RunFolder, record: Sweep, choices: Choices, plan: Plan, failures: dict[str, str]
) -> FinalModels:
    """Add the adjustments of the final baselines, with the means of the strengths that the folds chose."""
    assert plan.emotion and plan.clips is not None
    trained = list(plan.trials.values())
    chosen = [trial for trial in trained if trial.key not in failures]
    baselines = [trial for trial in chosen if trial.name == "baseline"]
    for name, by_fold in choices.items():
        if variant_named(name).is_adjustment:
            params = pd.DataFrame([seeds[0].params for seeds in by_fold.values()])
            strengths = params.filter(regex="^(scale$|share$|share_|limit_)").dropna(axis="columns")
            own = {str(key): round(mean(values), 4) for key, values in strengths.items()}
            own |= {CALIBRATE_BY: params[CALIBRATE_BY][0]} if CALIBRATE_BY in params else {}
            chosen += adjusted_trials(folder, baselines, name, params["groups"][0], own, plan, record.commit)
    trials = trained + [trial for trial in chosen if trial not in trained]
    sweep = record.model_copy(
        update={"trials": trials, "failures": failures, "selected": [t.key for t in chosen]}
    )
    sweep.describe(plan.emotion.targets, ())
    return FinalModels(sweep, plan.clips)


def most_central[Setting: Mapping[str, object]](settings: Sequence[Setting]) -> Setting:
    """The setting that differs least from all the others. Where only one number differs, that is its median.

    >>> most_central([{"lambda": 8}, {"lambda": 0.1}, {"lambda": 0.5}])
    {'lambda': 0.5}
    """
    distances = pd.Series(0.0, range(len(settings)))
    for _, values in pd.DataFrame(list(settings)).items():
        if values.dtype.kind in "if" and values.notna().all():
            ranks = values.rank(method="dense").to_numpy()
            distances += abs(ranks[:, None] - ranks).sum(1) / max(ranks.max() - 1, 1)
        else:
            distances += len(values) - values.groupby(values.astype("str").fillna("")).transform("size")
    return settings[int(distances.round(9).idxmin())]


def _setting(trial: Trial) -> dict[str, object]:
    return {name: value for name, value in trial.params.items() if name != "seed"}
