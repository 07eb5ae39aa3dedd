"""The whole curve of `calibrated`, and the share at which it begins to erase real differences."""

from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes

from evenvoice.audit.estimates import MEAN, Estimate
from evenvoice.report.chosen import EmotionResults, audited_split
from evenvoice.report.figures import GREY, colour, embedded, panel
from evenvoice.report.remarks import voice_name
from evenvoice.report.tradeoff import grid_means
from evenvoice.results.recommendation import stacked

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
) -> list[Axes]:
    chosen = results.variants[CALIBRATED]
    means = grid_means(chosen, trials)
    titles = "CCC", f"D by {voice_name(voice)}", "Change in residual D"
    accuracy, fairness, errors = panels = [panel(title, "share of the offset removed") for title in titles]
    for split, curve in curves.items():
        name, shade = ("test", colour(CALIBRATED)) if split == "test" else ("validation", "#0072b2")
        changes = pd.DataFrame(curve.changes.values(), index=list(curve.changes))
        accuracy.plot(means[f"{split}/ccc"], ".-", color=shade, label=name)
        fairness.plot(means[f"{split}/discrimination_{voice}"], ".-", color=shade)
        errors.plot(changes["value"], ".-", color=shade)
        errors.fill_between(changes.index, changes["low"], changes["high"], color=shade, alpha=0.15, lw=0)
    labels = chosen.scores.discrimination[voice].labels[MEAN].value
    fairness.axhline(labels, color=GREY, ls="--", lw=1, label="test labels' own D")
    errors.axhline(0, color=GREY, lw=1)
    test, largest = curves["test"], max(chosen.grid)
    end = 1.03 * largest
    for axes in panels:
        axes.axvline(chosen.strength, color="black", lw=1, label="chosen share")
        if test.best < largest:
            axes.axvspan(test.best, end, color=GREY, alpha=0.1, lw=0, label="erases real differences (test)")
        if test.erasing is not None:
            axes.axvspan(
                test.erasing, end, color=GREY, alpha=0.25, lw=0, label="clearly worse than the baseline"
            )
    return panels
