"""Figures of what fairness costs: every variant against shrinking, and each over its λ."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evenvoice.audit.estimates import MEAN
from evenvoice.audit.shrinking import SCALES
from evenvoice.metrics.discrimination import discrimination
from evenvoice.report.chosen import Chosen, EmotionResults
from evenvoice.report.figures import GREY, colour, embedded, legend_beside, log_ticks, mark, panels

_SHOWN_CCC_SHARE = 0.88  # A little past the 90% that the paper's rule lets a variant keep.


def grid_means(chosen: Chosen, trials: pd.DataFrame) -> pd.DataFrame:
    """Each strength's figures, averaged over the seeds. They are NaN unless all seeds finished."""
    strengths = pd.Series({trial.key: strength for strength, seeds in chosen.grid.items() for trial in seeds})
    figures = trials.set_index("trial").filter(regex="^(test|valid)/").loc[strengths.index]
    return figures.groupby(strengths).mean(skipna=False)


def over_lambda(results: EmotionResults) -> list[Chosen]:
    return [own for own in results.variants.values() if own.parameter == "lambda" and len(own.grid) > 1]


@embedded
def against_shrinking(results: EmotionResults, trials: pd.DataFrame, voice: str) -> Figure:
    figure, ((left, right),) = panels(1, 2, height=4.6, sharex=True)
    for chosen in results.variants.values():
        own, ccc = chosen.scores.discrimination[voice], chosen.scores.ccc[MEAN].value
        mark(left, chosen.name, ccc, own.predictions[MEAN].value, chosen.label)
        mark(right, chosen.name, ccc, own.residuals[MEAN].value)
    chosen_ccc = [own.scores.ccc[MEAN].value for own in results.variants.values()]
    lowest = min(*chosen_ccc, _SHOWN_CCC_SHARE * max(chosen_ccc)) - 0.01 * abs(max(chosen_ccc))
    for chosen in results.variants.values():
        grid = grid_means(chosen, trials)
        grid = grid.where(grid["test/ccc"] >= lowest)
        for axes, key in (left, f"test/discrimination_{voice}"), (right, "test/discrimination_residual"):
            if key in grid and chosen.name != "shrunk":
                axes.plot(
                    grid["test/ccc"], grid[key], ".-", color=colour(chosen.name), alpha=0.45, lw=0.8, ms=4
                )
    if results.shrinking:
        shown = results.shrinking.ccc[0] >= lowest
        scales, ccc_curve = SCALES[shown], results.shrinking.ccc[0, shown]
        line = {"color": GREY, "lw": 2.5, "zorder": 1}
        left.plot(ccc_curve, scales * results.shrinking.discrimination[0], label="shrinking", **line)
        right.plot(ccc_curve, [_shrunk_residual(results, voice, scale) for scale in scales], **line)
    own = results.reference.scores.discrimination[voice]
    left.axhline(own.labels[MEAN].value, color=GREY, ls="--", lw=1, label="labels' own D")
    left.axhline(own.floor[MEAN].value, color=GREY, ls=":", lw=1, label=f"floor of {results.reference.name}")
    for axes in left, right:
        _frame_marks(axes)
    left.set(xlabel="test CCC", ylabel=f"D by {voice}", title="Predictions")
    right.set(xlabel="test CCC", ylabel=f"residual D by {voice}", title="Errors")
    legend_beside(figure, left)
    return figure


@embedded
def lambda_curves(results: EmotionResults, trials: pd.DataFrame) -> Figure:
    titles = {"ccc": "CCC"} | (
        {f"discrimination_{results.voice}": f"D by {results.voice}"} if results.voice else {}
    )
    figure, grid = panels(len(titles), 2, height=0.6 + 2.5 * len(titles), sharex=True, sharey="row")
    variants = over_lambda(results)
    means = {name: grid_means(own, trials) for name, own in results.variants.items()}
    for row, (name, title) in zip(grid, titles.items(), strict=True):
        for axes, split in zip(row, ("valid", "test"), strict=True):
            key = f"{split}/{name}"
            for own in variants:
                axes.plot(means[own.name][key], ".-", color=colour(own.name), ms=4)
                mark(axes, own.name, own.strength, means[own.name].at[own.strength, key], own.label)
            for unpenalised, dashes in ("baseline", "--"), ("grouped_sampler", ":"):
                if unpenalised in means:
                    level = means[unpenalised][key].iloc[0]
                    axes.axhline(level, color=colour(unpenalised), ls=dashes, lw=1, label=unpenalised)
            log_ticks(axes, [strength for own in variants for strength in own.grid])
        _frame_marks(*row)
        row[0].set_ylabel(title)
    for top, bottom, title in zip(grid[0], grid[-1], ("Validation", "Test"), strict=True):
        top.set_title(title)
        bottom.set_xlabel("λ")
    legend_beside(figure, grid[0, 0])
    return figure


def _frame_marks(*sharing: Axes) -> None:
    """Fit the frame to all but the dotted grids, where one collapsed setting would squeeze the rest."""
    lines = [line for axes in sharing for line in axes.lines if line.get_marker() != "."]
    heights = np.concatenate([line.get_ydata() for line in lines])
    if (margin := 0.3 * np.ptp(heights)) > 0:
        low, high = sharing[0].get_ylim()
        sharing[0].set_ylim(max(low, heights.min() - margin), min(high, heights.max() + margin))


def _shrunk_residual(results: EmotionResults, voice: str, scale: float) -> float:
    # A shift of all clips leaves D as it is, so the centre of the shrinking can be ignored.
    errors = scale * results.reference.predictions - results.clips.labels
    groups = results.clips.groupings[voice].by_output
    by_output = np.stack([discrimination(errors[..., at], own) for at, own in enumerate(groups)], axis=-1)
    return float(results.clips.targets.mean(by_output).mean())
