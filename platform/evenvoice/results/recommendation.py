"""Which emotion model to use. Validation alone decides, and everything that names a model asks here."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from evenvoice.emotion.data import split_of, voice_column
from evenvoice.emotion.selection import accuracy_key
from evenvoice.emotion.variants import Variant, variant_named
from evenvoice.metrics.discrimination import Groups
from evenvoice.results.folder import Ground, Rank, RunFolder, Sweep, Trial

BASELINE = "baseline"
KEPT_ACCURACY = 0.98
"""A recommended model has this share of the best accuracy."""
LEAST_GAIN = 0.05
"""A variant that removes less than this share of the residual D is not worth a change of model."""
FEWEST_SPEAKERS = 5

type Validated = tuple[RunFolder, Sweep, pd.DataFrame]
"""A sweep that has validation clips, with all its clips. A cross-validation has one for each fold."""

_REASONS: dict[Ground, str] = {
    "more even": "On the validation speakers, its errors were clearly more even than the baseline's, and it "
    "was about as accurate.",
    "unbeaten": "On the validation speakers, no {variant} had clearly more even errors while staying about "
    "as accurate.",
    "few speakers": "There are too few validation speakers to tell whether any {variant} has more even "
    "errors.",
    "unrivalled": "The sweep has no other {variant} to recommend.",
    "accuracy": "It was the most accurate {variant} on the validation speakers.",
}


@dataclass(frozen=True)
class Advice:
    trial: Trial
    """The variant's most accurate seed."""
    ground: Ground
    reason: str

    @property
    def variant(self) -> Variant:
        return _variant(self.trial)


@dataclass(frozen=True)
class Recommendation:
    best: Advice
    for_lone_clips: Advice
    """What `predict` takes. It is `best`, unless that needs several clips of each speaker."""
    ranking: list[Trial]
    """All chosen trials, the most recommended first."""
    calibrate_by: str
    """The value of `predict --calibrate` that the sweep validated."""

    @property
    def differs(self) -> bool:
        return self.best.trial != self.for_lone_clips.trial

    def first(self, keys: Container[str], needs_several_clips: bool) -> Trial | None:
        """The most recommended of these trials, among those that do or do not need several clips."""
        fitting = (one for one in self.ranking if _variant(one).needs_several_clips == needs_several_clips)
        return next((one for one in fitting if one.key in keys), None)


def recommend(folder: RunFolder, sweep: Sweep) -> Recommendation | None:
    """For a published sweep. None if it chose no emotion model."""
    chosen, ranking = {trial.key: trial for trial in sweep.chosen("emotion")}, sweep.ranking
    if not chosen:
        return None
    if ranking is None:  # Version 0.1.0 did not record it.
        homes = [(one, one.read_sweep()) for one in folder.folds()] if sweep.is_pooled else [(folder, sweep)]
        ranking = rank_variants(folder, sweep, [(one, own, one.read_clips()) for one, own in homes])
    ranks = [(chosen[rank.trials[0]], rank.ground) for rank in ranking]
    lone = [(trial, ground) for trial, ground in ranks if not _variant(trial).needs_several_clips]
    if not lone:
        return None
    best = _advice(*ranks[0], "variant")
    return Recommendation(
        best=best,
        for_lone_clips=best if lone[0] == ranks[0] else _advice(*lone[0], "variant for lone clips"),
        ranking=[chosen[key] for rank in ranking for key in rank.trials],
        calibrate_by=sweep.space["emotion"].get("calibrate_by", "clusters"),
    )


def rank_variants(folder: RunFolder, sweep: Sweep, validated: Sequence[Validated]) -> list[Rank]:
    """The chosen variants, the most recommended first.

    Of those that are about as accurate as the best, the ones with clearly more even errors than the baseline
    come first, and then the baseline. The others follow by their accuracy, and the controls come last.
    """
    seeds = {name: _by_accuracy(folder, trials) for name, trials in _by_variant(sweep).items()}
    accuracy = pd.Series({name: own.mean(skipna=False) for name, own in seeds.items()}, dtype=float).dropna()
    accuracy = accuracy.sort_values(ascending=False, kind="stable")
    variants = {trial.name: _variant(trial) for trial in sweep.chosen("emotion")}
    controls = [name for name in accuracy.index if variants[name].role == "control"]
    best = accuracy[[name for name in accuracy.index if name not in controls]]
    best = best[[name for name in best.index if not variants[name].needs_several_clips]].max()
    accurate = accuracy.index[accuracy >= best - (1 - KEPT_ACCURACY) * abs(best)].difference(controls, False)

    grounds: dict[str, Ground] = {}
    if BASELINE in accuracy:
        evenness = _Evenness(validated)
        gains = {name: evenness.clear_gain(name) for name in accurate if name != BASELINE}
        grounds = dict.fromkeys(sorted(filter(gains.get, gains), key=lambda name: -gains[name]), "more even")
        if BASELINE in accurate:
            has_rivals = len(accuracy) - len(controls) > 1
            unbeaten: Ground = "unbeaten" if evenness.can_tell else "few speakers"
            grounds[BASELINE] = unbeaten if has_rivals else "unrivalled"
    order = dict.fromkeys([*grounds, *accuracy.index.drop(controls), *controls])
    return [
        Rank(variant=name, trials=list(seeds[name].index), ground=grounds.get(name, "accuracy"))
        for name in order
    ]


class _Evenness:
    """Paired t tests over the validation speakers. Unlike a bootstrap, they allow for having few."""

    def __init__(self, validated: Sequence[Validated]) -> None:
        self._parts = []
        for folder, sweep, clips in validated:
            if BASELINE not in (chosen := _by_variant(sweep)):
                continue
            min_clips = sweep.space["emotion"]["min_group_clips"]
            valid = split_of(clips, "valid", min_clips, sweep.described_targets)
            if (voice := voice_column(valid)) and min(map(len, valid.scored_groups[voice])) > 1:
                self._parts.append((folder, chosen, valid, voice, clips[voice].to_numpy()[valid.rows]))
        # A fold's speakers are measured from their own mean, and folds may share speakers.
        speakers = [set(names[valid.groups[voice].codes >= 0]) for *_, valid, voice, names in self._parts]
        self._freedom = min(len(set().union(*speakers)) - 1, sum(len(own) - 1 for own in speakers))
        self.can_tell = self._freedom >= FEWEST_SPEAKERS - 1

    def clear_gain(self, variant: str) -> float:
        """The share of the baseline's residual D that it removes, or 0 if chance could explain that.

        Shrinking all predictions can lower residual D too, so it must also beat the baseline shrunk to its
        own spread.
        """
        if not (self.can_tell and (parts := list(self._distances(variant)))):
            return 0
        speakers = pd.concat(parts).groupby(level=0).mean()
        gains = speakers[[BASELINE, "shrunk"]].sub(speakers["variant"], axis="index")
        margins = stdtrit(self._freedom, 0.975) * gains.std(ddof=0) / np.sqrt(self._freedom)
        gain = 1 - speakers["variant"].mean() / speakers[BASELINE].mean()
        return float(gain) if gain >= LEAST_GAIN and (gains.mean() > margins).all() else 0

    def _distances(self, variant: str) -> Iterator[pd.DataFrame]:
        """For each fold, how far each speaker's mean error is from the mean error of all."""
        for folder, chosen, valid, voice, names in self._parts:
            if variant not in chosen:
                continue
            baseline, own = (stacked(folder, chosen[name], "valid") for name in (BASELINE, variant))
            with np.errstate(invalid="ignore", divide="ignore"):
                scales = np.fmin(own.std(axis=0).mean(axis=0) / baseline.std(axis=0).mean(axis=0), 1)
            distances = {}
            for model, values in (BASELINE, baseline), ("shrunk", scales * baseline), ("variant", own):
                errors = np.moveaxis(values - valid.labels[:, None], -1, 0)
                by_output = zip(errors, valid.scored_groups[voice], strict=True)
                table = pd.concat([_offsets(*pair, names) for pair in by_output], axis="columns")
                by_target = pd.DataFrame(valid.targets.by_target(table.to_numpy()), table.index)
                distances[model] = by_target.mean(axis="columns")
            yield pd.DataFrame(distances)


def stacked(folder: RunFolder, trials: list[Trial], split: str) -> np.ndarray:
    """Predictions as clips × seeds × outputs."""
    return np.stack([folder.arrays(trial, "predictions")[split] for trial in trials], 1, dtype=np.float64)


def _offsets(errors: np.ndarray, speakers: Groups, names: np.ndarray) -> pd.Series:
    """From errors as clips × seeds, each speaker's distance from all, as a mean over the seeds."""
    means = speakers.means(errors)
    codes, firsts = np.unique(speakers.codes, return_index=True)
    distances = np.abs(means - np.average(means, axis=0, weights=speakers.sizes)).mean(axis=1)
    return pd.Series(distances, names[firsts[codes >= 0]])


def _by_variant(sweep: Sweep) -> dict[str, list[Trial]]:
    trials = defaultdict(list)
    for trial in sweep.chosen("emotion"):
        trials[trial.name].append(trial)
    return dict(trials)


def _by_accuracy(folder: RunFolder, trials: list[Trial]) -> pd.Series:
    """Each seed's validation accuracy under its trial's key, the best first."""
    figures = {trial.key: (folder.result(trial) or {}).get("metrics", {}) for trial in trials}
    accuracy = pd.Series({key: own.get(accuracy_key(own)) for key, own in figures.items()}, dtype=float)
    return accuracy.sort_values(ascending=False, kind="stable")


def _variant(trial: Trial) -> Variant:
    return variant_named(trial.name, trial.params.get("groups"))


def _advice(trial: Trial, ground: Ground, rivals: str) -> Advice:
    return Advice(trial, ground, _REASONS[ground].format(variant=rivals))
