"""The emotion variants that validation chose, audited on the test clips."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from evenvoice.audit.clips import AuditedClips
from evenvoice.audit.columns import group_columns
from evenvoice.audit.groups import Service, service
from evenvoice.audit.scores import Scores, score
from evenvoice.audit.shrinking import Comparison, Shrinking
from evenvoice.corpora.groups import GROUP_COLUMNS
from evenvoice.corpora.manifest import optional_column
from evenvoice.corpora.targets import Targets
from evenvoice.emotion.data import TEST_SET, named_sets
from evenvoice.emotion.variants import VARIANTS, Variant, variant_named
from evenvoice.results.choice import by_setting
from evenvoice.results.folder import RunFolder, Sweep, Trial
from evenvoice.results.recommendation import stacked

SEVERAL_CLIPS = "* Needs several clips of each speaker when it predicts. The others need one."


@dataclass(frozen=True)
class Chosen:
    name: str
    variant: Variant
    trials: list[Trial]
    """One a seed."""
    parameter: str | None
    """The parameter that sets its strength: lambda, scale or share. None where each fold chose its own."""
    grid: dict[float, list[Trial]]
    """The seeds of each strength, rising, with the other parameters as chosen."""
    predictions: np.ndarray
    scores: Scores
    comparison: Comparison | None

    @property
    def label(self) -> str:
        return self.name + "*" * self.variant.needs_several_clips

    @property
    def strength(self) -> float:
        return float(self.trials[0].params[self.parameter]) if self.parameter else np.nan

    @property
    def setting(self) -> str:
        if self.parameter is None:
            return "by fold"
        if self.parameter == "lambda":
            return f"λ={self.strength:g}" if self.strength else ""
        return f"{self.parameter}={self.strength:g}"

    @property
    def grid_edge(self) -> str | None:
        """Whether its λ is the largest or the smallest that was tried, so that a better may lie beyond."""
        if self.parameter != "lambda" or len(self.grid) < 2:
            return None
        return {max(self.grid): "largest", min(self.grid): "smallest"}.get(self.strength)


@dataclass(frozen=True)
class EmotionResults:
    folder: RunFolder
    manifest: pd.DataFrame
    """The clips of every split."""
    clips: AuditedClips
    """The test clips."""
    groups: list[str]
    """The columns that the sweep scored."""
    voice: str | None
    """The column that tells the test speakers apart, if two of them have enough clips."""
    shrinking: Shrinking | None
    variants: dict[str, Chosen]
    test_sets: dict[str, "EmotionResults"]
    """The same on each named test set."""

    @property
    def reference(self) -> Chosen:
        """The baseline, or the first variant in a sweep without it."""
        return next(iter(self.variants.values()))

    @cached_property
    def services(self) -> dict[str, dict[str, Service]]:
        """By column and variant, how well each group is served."""
        return {
            column: {
                name: service(self.clips, own.predictions, column) for name, own in self.variants.items()
            }
            for column in self.clips.compared
        }


def emotion_results(folder: RunFolder, sweep: Sweep) -> EmotionResults | None:
    """None if no emotion trial was chosen, or none was tested.

    A variant that some folds lack is only in the others' results.
    """
    selected = sweep.chosen("emotion")
    if not selected or not ((manifest := folder.read_clips())["split"] == "test").any():
        return None
    targets, groups = sweep.described_targets, [*GROUP_COLUMNS, *sweep.groups]
    names = dict.fromkeys([*VARIANTS, *(trial.name for trial in selected)])
    by_variant = {name: [t for t in sweep.trials if t.params.get("variant") == name] for name in names}
    chosen = {name: own for name in names if (own := [trial for trial in selected if trial.name == name])}
    predictions = {name: stacked(folder, trials, "test") for name, trials in chosen.items()}
    test = manifest[manifest["split"] == "test"]
    is_pooled = ~optional_column(test, TEST_SET).isin(sweep.other_sets).to_numpy()
    if all(np.isnan(values[is_pooled]).any() for values in predictions.values()):
        return None

    def audited(manifest: pd.DataFrame, rows: np.ndarray) -> EmotionResults:
        rated = [name for name in sweep.targets if manifest[name].notna().any()]
        min_clips = sweep.space["emotion"]["min_group_clips"]
        unrated = [name for name in sweep.targets if name not in rated]
        clips = audited_split(manifest.drop(columns=unrated), "test", targets.among(rated), groups, min_clips)
        columns = [name for name in groups if name in clips.compared]
        voice = clips.voice if clips.voice in columns else None
        own = {name: values[rows][..., targets.of_outputs(rated)] for name, values in predictions.items()}
        own = {name: values for name, values in own.items() if not np.isnan(values).any()}
        shrinking = Shrinking(clips, own["baseline"], voice) if voice and "baseline" in own else None
        variants = {}
        for name in own:
            trials = chosen[name]
            variant = variant_named(name, trials[0].params.get("groups"))
            parameter = variant.parameter if variant.parameter in trials[0].params else None
            is_judged = name not in ("baseline", "shrunk")
            variants[name] = Chosen(
                name=name,
                variant=variant,
                trials=trials,
                parameter=parameter,
                grid=_grid(by_variant[name], trials[0], parameter) if parameter else {},
                predictions=own[name],
                scores=score(clips, own[name], columns),
                comparison=shrinking.compare(own[name]) if shrinking and is_judged else None,
            )
        return EmotionResults(folder, manifest, clips, groups, voice, shrinking, variants, {})

    test_sets = {name: audited(test.iloc[rows], rows) for name, rows in named_sets(test).items()}
    return replace(audited(manifest.drop(test.index[~is_pooled]), is_pooled), test_sets=test_sets)


def audited_split(
    manifest: pd.DataFrame, split: str, targets: Targets, scored: list[str], min_clips: int
) -> AuditedClips:
    clips = manifest[manifest["split"] == split]
    groups = group_columns(clips.drop(columns=[*targets.names, TEST_SET], errors="ignore"))
    # The sweep scored these columns as they stand, and the report must agree with it.
    as_scored = {name: clips[name] for name in scored if name in clips}
    labels = pd.DataFrame(targets.labels(clips), clips.index, targets.outputs)
    return AuditedClips(labels, groups.assign(**as_scored), min_clips, targets)


def _grid(tried: list[Trial], chosen: Trial, parameter: str) -> dict[float, list[Trial]]:
    """What validation fitted for each target of `calibrated` lies off its grid of plain shares."""
    fitted = {name for name in chosen.params if name.startswith(("share_", "limit_"))}
    fixed = {name: value for name, value in chosen.params.items() if name not in (parameter, "seed", *fitted)}
    alike = by_setting(
        [one for one in tried if fixed.items() <= one.params.items() and fitted.isdisjoint(one.params)]
    )
    return dict(sorted((float(seeds[0].params[parameter]), seeds) for seeds in alike))
