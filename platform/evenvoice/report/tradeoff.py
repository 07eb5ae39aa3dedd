"""Figures of what fairness costs: each variant against the baseline, against shrinking, and over its λ."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evenvoice.audit.estimates import MEAN
from evenvoice.audit.shrinking import SCALES
from evenvoice.report.chosen import Chosen, EmotionResults
from evenvoice.report.figures import (
    GREY,
    colour,
    embedded,
    log_ticks,
    named_rows,
    panel,
    ring,
    share_limits,
    short,
)
from evenvoice.report.remarks import voice_name

_SHOWN_CCC_SHARE = 0.88  # A little past the 90% that the paper's rule lets a variant keep.


def grid_means(chosen: Chosen, trials: pd.DataFrame) -> pd.DataFrame:
    """Each strength's figures, averaged over the seeds. They are NaN unless all seeds finished."""
    strengths = pd.Series({trial.key: strength for strength, seeds in chosen.grid.items() for trial in seeds})
    figures = trials.set_index("trial").filter(regex="^(test|valid)/").loc[strengths.index]
    return figures.groupby(strengths).mean(skipna=False)


def over_lambda(results: EmotionResults) -> list[Chosen]:
    return [own for own in results.variants.values() if own.parameter == "lambda" and len(own.grid) > 1]


def judged(results: EmotionResults) -> list[Chosen]:
    """The variants that are compared with the baseline."""
    return [own for own in results.variants.values() if own.comparison]


@embedded
def against_baseline(results: EmotionResults) -> list[Axes]:
    """A row for each variant, so that no mark can hide another."""
    variants, panels = judged(results), []
    for figure, title, better in (
        ("ccc_change", "Accuracy: the change in CCC", "right is better"),
        ("residual_change", "Errors: the change in residual D", "left is better"),
        ("against_shrinking", "D less the shrunk baseline's", "left is better"),
    ):
        panels.append(axes := named_rows(title, better, [own.label for own in variants]))
        axes.axvline(0, color=GREY, lw=1)
        for row, own in enumerate(variants):
            change = getattr(own.comparison, figure)
            axes.plot([change.low, change.high], [row, row], color=colour(own.name), lw=2)
            axes.plot(change.value, row, "o", color=colour(own.name), ms=6)
    return panels


@embedded
def against_shrinking(results: EmotionResults, trials: pd.DataFrame, voice: str) -> list[Axes]:
    """A panel for each variant, all on one scale."""
    shrinking = results.shrinking
    assert shrinking
    accuracies = [own.scores.ccc[MEAN].value for own in results.variants.values()]
    lowest = min(*accuracies, _SHOWN_CCC_SHARE * max(accuracies)) - 0.01 * abs(max(accuracies))
    shown, panels = shrinking.ccc[0] >= lowest, []
    curve = shrinking.ccc[0, shown], SCALES[shown] * shrinking.discrimination[0]
    for chosen in judged(results):
        panels.append(axes := panel(chosen.label, "test CCC", f"D by {voice_name(voice)}", height=2.4))
        own, grid = chosen.scores.discrimination[voice], grid_means(chosen, trials)
        axes.plot(*curve, color="#b6bcc8", lw=3, label="the baseline, shrunk more and more")
        axes.axhline(own.labels[MEAN].value, color=GREY, ls="--", lw=1, label="the labels' own D")
        if len(grid) > 1 and (key := f"test/discrimination_{voice}") in grid:
            grid = grid.where(grid["test/ccc"] >= lowest)
            axes.plot(grid["test/ccc"], grid[key], ".-", color="#0072b2", lw=0.8, label="each setting tried")
        ring(axes, chosen.scores.ccc[MEAN].value, own.predictions[MEAN].value, "the chosen setting")
    share_limits(panels)
    return panels


@embedded
def lambda_curves(results: EmotionResults, trials: pd.DataFrame) -> list[Axes]:
    titles = {"ccc": "CCC"}
    if results.voice:
        titles[f"discrimination_{results.voice}"] = f"D by {voice_name(results.voice)}"
    variants, panels = over_lambda(results), list[Axes]()
    means = {name: grid_means(own, trials) for name, own in results.variants.items()}
    for name, title in titles.items():
        pair = {"valid": panel(f"Validation {title}", "λ"), "test": panel(f"Test {title}", "λ")}
        kept = []
        for split, axes in pair.items():
            key = f"{split}/{name}"
            for own in variants:
                label = f"{short(own.name)}, chosen: {own.setting}"
                axes.plot(means[own.name][key], ".-", color=colour(own.name), ms=4, label=label)
                kept.append(means[own.name].at[own.strength, key])
            for unpenalised, dashes in ("baseline", "--"), ("grouped_sampler", ":"):
                if unpenalised in means:
                    kept.append(level := means[unpenalised][key].iloc[0])
                    axes.axhline(level, color=colour(unpenalised), ls=dashes, lw=1, label=unpenalised)
            log_ticks(axes, [strength for own in variants for strength in own.grid])
        share_limits(list(pair.values()))
        # One collapsed setting would squeeze the rest.
        (low, high), margin = pair["test"].get_ylim(), max(np.ptp(kept), 0.2 * np.max(np.abs(kept)))
        if margin > 0:
            for axes in pair.values():
                axes.set_ylim(max(low, min(kept) - margin), min(high, max(kept) + margin))
        panels += pair.values()
    return panels
