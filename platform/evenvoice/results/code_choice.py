"""A sweep's chosen speaker codes side by side, and the one that validation recommends."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from evenvoice.results.folder import RunFolder, Sweep, Trial

LOST_TOP1 = 0.01
"""The recommended code is the smallest that loses no more validation top-1 than this."""


@dataclass(frozen=True)
class ChosenCode:
    """One method at one width."""

    method: str
    bits: int
    trials: list[Trial]
    """One a seed, the best on validation first."""
    figures: dict[str, float]
    """Means over the seeds."""
    sources: list[tuple[RunFolder, list[Trial]]]
    """Where it was trained and tested: in the sweep's own folder, or in each fold."""

    @property
    def stored_bytes(self) -> int:
        return round(self.figures["stored_bytes"])

    @property
    def has_model(self) -> bool:
        return all(folder.has_model(trials[0]) for folder, trials in self.sources)


def chosen_codes(folder: RunFolder, sweep: Sweep) -> list[ChosenCode]:
    folds = [(fold, _by_contest(fold.read_sweep())) for fold in folder.folds()] if sweep.is_pooled else []
    codes = []
    for contest, trials in _by_contest(sweep).items():
        seeds = _figures(folder, trials)
        means, sources = seeds.mean(), [(fold, own[contest]) for fold, own in folds if contest in own]
        if sources:
            # A pooled trial has only test figures.
            means = means.combine_first(pd.concat([_figures(*source) for source in sources]).mean())
        elif "valid/top1" in seeds:
            trials = [
                trials[at] for at in seeds["valid/top1"].sort_values(ascending=False, kind="stable").index
            ]
        if {"stored_bytes", "valid/top1"} <= set(means.index):
            bits = int(trials[0].params["bits"])
            codes.append(ChosenCode(contest[0], bits, trials, means.to_dict(), sources or [(folder, trials)]))
    return codes


def recommended_code(codes: list[ChosenCode]) -> ChosenCode | None:
    """Of the codes that have a model to use, if any has."""
    usable = [code for code in codes if code.has_model] or codes
    best = max((code.figures["valid/top1"] for code in usable), default=0)
    good = [code for code in usable if code.figures["valid/top1"] >= best - LOST_TOP1]
    return min(good, key=lambda code: (code.stored_bytes, -code.figures["valid/top1"]), default=None)


def code_reason(recommended: ChosenCode) -> str:
    """A code of FAISS may be smaller or better, but it is not saved."""
    among = "Of the codes that are saved as models, it" if recommended.has_model else "It"
    return f"{among} is the smallest whose validation accuracy is within one percentage point of the best."


def _by_contest(sweep: Sweep) -> dict[tuple[str, object], list[Trial]]:
    trials = defaultdict(list)
    for trial in sweep.chosen("codes"):
        trials[trial.contest].append(trial)
    return dict(trials)


def _figures(folder: RunFolder, trials: list[Trial]) -> pd.DataFrame:
    return pd.DataFrame([(folder.result(trial) or {}).get("metrics", {}) for trial in trials])
