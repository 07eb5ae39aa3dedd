"""What a search or a wide grid found on the validation split: its front, and which settings mattered."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.ensemble import RandomForestRegressor

from evenvoice.report.contents import Report
from evenvoice.report.figures import GREY, colour, embedded, named_rows, panel, ring, share_limits
from evenvoice.report.winners import winners
from evenvoice.results.choice import by_setting
from evenvoice.results.folder import Sweep, Trial
from evenvoice.results.winners import is_trained, settings_of, varied
from evenvoice.sweep.standing import standing

_FEWEST_PACKS = 8
_CCC, _RESIDUAL = "valid/ccc", "valid/discrimination_residual"
# Far enough below the 90% that the rule of choice asks for, and above the settings that collapsed.
_SHOWN_SHARE = 0.8


def section(report: Report) -> dict[str, Any] | None:
    """What the template needs, or None if there was no choice to make but that of λ from a list."""
    sweep, trials = report.sweep, report.trials
    won, rivals = winners(report.folder, sweep), _rivals(sweep)
    emotion = {name: own for name, own in rivals.items() if own[0].kind == "emotion"}
    is_lambda_drawn = isinstance((sweep.space.get("emotion") or {}).get("lambdas"), dict)
    is_tuned = is_lambda_drawn or any(set(varied(own)) - {"lambda"} for own in emotion.values())
    if not (won or is_tuned):
        return None
    figures = trials.set_index("trial").filter(regex="^valid/")
    points = {}
    if is_tuned and _RESIDUAL in figures:
        points = {name: _points(own, figures[[_CCC, _RESIDUAL]], sweep) for name, own in emotion.items()}
        points = {name: own for name, own in points.items() if len(own)}
    shares = {name: own for name in rivals if (own := importances(rivals[name], figures)) is not None}
    return {
        "winners": won,
        "stopped": len(sweep.stopped),
        "front": _front_figure(points) if points else None,
        "importance": _importance_figure(shares) if shares else None,
    }


def front(accuracy: np.ndarray, discrimination: np.ndarray) -> np.ndarray:
    """The places of the points that no other beats in both, from the most accurate."""
    order = np.lexsort((discrimination, -accuracy))
    fairest_before = np.minimum.accumulate(np.r_[np.inf, discrimination[order]])[:-1]
    return order[discrimination[order] < fairest_before]


def importances(rivals: list[Trial], figures: pd.DataFrame) -> pd.Series | None:
    """Each setting's share in a random forest's account of how the packs rank by their score.

    Ranks keep a few collapsed packs from deciding it. None unless two settings vary among enough packs.
    """
    names = [name for name in varied(rivals) if name != "lambda"]
    packs = defaultdict(list)
    for first, *_ in by_setting(rivals) if len(names) > 1 else ():
        if figures.loc[first.key].notna().any():
            packs[tuple(settings_of(first)[name] for name in names)].append(
                (first, figures.loc[first.key].to_dict())
            )
    if len(packs) < _FEWEST_PACKS:
        return None
    best = max((point[0] for members in packs.values() for point in standing(members).points), default=0)
    ranks = pd.Series([standing(members, best).score for members in packs.values()]).rank()
    settings = pd.DataFrame(list(packs), columns=names)
    ordered = settings.apply(lambda column: (column.astype(str) if column.dtype == object else column).rank())
    forest = RandomForestRegressor(min_samples_leaf=2, random_state=0).fit(ordered, ranks)
    return pd.Series(forest.feature_importances_, names) if forest.feature_importances_.any() else None


def _rivals(sweep: Sweep) -> dict[str, list[Trial]]:
    """The trials of each variant that trains, and of each code at its widest."""
    contests = defaultdict(list)
    for trial in filter(is_trained, sweep.trials):
        contests[trial.contest].append(trial)
    by_width = sorted(contests.items(), key=lambda item: int(item[1][0].params.get("bits", 0)))
    return {name: own for (name, _), own in by_width}


def _points(rivals: list[Trial], figures: pd.DataFrame, sweep: Sweep) -> pd.DataFrame:
    """A row for each finished setting, with its mean over the seeds that it has."""
    settings = {trial.key: seeds[0].key for seeds in by_setting(rivals) for trial in seeds}
    means = figures.loc[list(settings)].groupby(settings).mean().dropna()
    return means.assign(is_chosen=means.index.isin(sweep.selected))


@embedded
def _front_figure(points: dict[str, pd.DataFrame]) -> list[Axes]:
    best, panels = max(own[_CCC].max() for own in points.values()), []
    for name, own in points.items():
        panels.append(axes := panel(name, "validation CCC", "validation residual D"))
        shown = own[(own[_CCC] >= _SHOWN_SHARE * best) | own["is_chosen"]]
        x, y = shown[_CCC].to_numpy(), shown[_RESIDUAL].to_numpy()
        axes.plot(x, y, ".", color=GREY, alpha=0.5, ms=4, label="a finished setting")
        axes.plot(x[front(x, y)], y[front(x, y)], ".-", color="#0072b2", ms=5, label="the front")
        for at in np.flatnonzero(shown["is_chosen"]):
            ring(axes, x[at], y[at], "the chosen setting")
    share_limits(panels)
    return panels


@embedded
def _importance_figure(shares: dict[str, pd.Series]) -> list[Axes]:
    panels = []
    for name, own in shares.items():
        ordered = own.sort_values(ascending=False)
        panels.append(axes := named_rows(name, "importance", list(ordered.index)))
        axes.barh(range(len(ordered)), ordered, color=colour(name))
        axes.set_xlim(0, 1)
    return panels
