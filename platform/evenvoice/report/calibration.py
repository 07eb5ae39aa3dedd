"""The whole curve of `calibrated`, and the share at which it begins to erase real differences."""

from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from evenvoice.audit.estimates import MEAN, Estimate
from evenvoice.report.chosen import EmotionResults, audited_split, stacked
from evenvoice.report.figures import GREY, colour, embedded, legend_beside, panels
from evenvoice.report.tradeoff import grid_means

CALIBRATED = "calibrated"


@dataclass(frozen=True)
class ResidualCurve:
    changes: dict[float, Estimate]
    """For each share, residual D less the baseline's, paired over the speakers."""

    @property
    def best(self) -> float:
        """Past this share, more real difference is removed than bias."""
        return min(self.changes, key=lambda share: self.changes[share].value)

    @property
    def erasing(self) -> float | None:
        """The first share whose whole interval lies above 0."""
        return next((share for share, change in self.changes.items() if change.low > 0), None)


def residual_curves(results: EmotionResults, voice: str) -> dict[str, ResidualCurve]:
    """For the test and the validation speakers."""
    test = results.clips
    valid = audited_split(results.manifest, "valid", test.targets, results.groups, test.min_clips)
    curves = {}
    for split, clips in ("test", test), ("valid", valid):
        if voice in clips.compared:
            baseline, *adjusted = (
                clips.overall(
                    clips.discrimination(stacked(results.folder, seeds, split) - clips.labels, voice)
                )
                for seeds in (results.reference.trials, *results.variants[CALIBRATED].grid.values())
            )
            changes = (Estimate.of(residual - baseline) for residual in adjusted)
            curves[split] = ResidualCurve(dict(zip(results.variants[CALIBRATED].grid, changes, strict=True)))
    return curves


@embedded
def calibration_figure(
    results: EmotionResults, trials: pd.DataFrame, voice: str, curves: dict[str, ResidualCurve]
) -> Figure:
    chosen = results.variants[CALIBRATED]
    means = grid_means(chosen, trials)
    figure, ((accuracy, fairness, errors),) = panels(1, 3, height=3.3, sharex=True)
    for split, curve in curves.items():
        name, shade = ("test", colour(CALIBRATED)) if split == "test" else ("validation", "#0072b2")
        changes = pd.DataFrame(curve.changes.values(), index=list(curve.changes))
        accuracy.plot(means[f"{split}/ccc"], ".-", color=shade)
        fairness.plot(means[f"{split}/discrimination_{voice}"], ".-", color=shade, label=name)
        errors.plot(changes["value"], ".-", color=shade)
        errors.fill_between(changes.index, changes["low"], changes["high"], color=shade, alpha=0.15, lw=0)
    labels = chosen.scores.discrimination[voice].labels[MEAN].value
    fairness.axhline(labels, color=GREY, ls="--", lw=1, label="test labels' own D")
    errors.axhline(0, color=GREY, lw=1)
    test, largest = curves["test"], max(chosen.grid)
    end = 1.03 * largest
    titles = "CCC", f"D by {voice}", "Change in residual D"
    for axes, title in zip((accuracy, fairness, errors), titles, strict=True):
        axes.axvline(chosen.strength, color="black", lw=1, label="chosen share")
        if test.best < largest:
            axes.axvspan(test.best, end, color=GREY, alpha=0.1, lw=0, label="erases real\ndifferences (test)")
        if test.erasing is not None:
            axes.axvspan(
                test.erasing, end, color=GREY, alpha=0.25, lw=0, label="clearly worse than\nthe baseline"
            )
        axes.set(xlabel="share of the offset removed", title=title)
    legend_beside(figure, fairness)
    return figure
