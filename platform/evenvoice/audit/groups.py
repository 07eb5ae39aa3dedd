"""How well each speaker, or each group of any other column, is served."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd

from evenvoice.audit.clips import AuditedClips
from evenvoice.audit.estimates import MEAN, ByTarget, Estimate, by_target
from evenvoice.metrics.discrimination import NO_GROUP, Groups
from evenvoice.metrics.distributions import distribution_gap
from evenvoice.metrics.moments import Moments, moment_terms


@dataclass(frozen=True)
class Service:
    """By one column. The summaries count only the groups with enough clips."""

    worst_decile_ccc: ByTarget
    """The mean CCC of the tenth of the groups with the lowest, and of one group at least."""
    worst_decile_bias: ByTarget
    """The mean absolute bias of the tenth with the largest."""
    ccc_gap: ByTarget
    """The best group's CCC less the worst's."""
    rank_correlation: ByTarget
    """Spearman's, between the groups' mean predictions and mean labels. It needs three groups."""
    wasserstein: ByTarget
    labels_wasserstein: ByTarget
    members: pd.DataFrame
    """A row a group, worst CCC first and the small ones last: `name`, `clips`, `scored`, `ccc`, and for
    each target `ccc/…`, `bias/…` (prediction − label) and `label/…` (the mean). Other groups than speakers
    also count their `speakers`: a group of one speaker says nothing about people like them."""


def service(clips: AuditedClips, predictions: np.ndarray, column: str) -> Service:
    grouping = clips.groupings[column]
    everyone = Groups(grouping.codes)
    terms = everyone.means(moment_terms(clips.labels, predictions))
    moments = Moments.of(terms)
    ccc, bias = moments.ccc().mean(axis=1), moments.bias.mean(axis=1)
    with np.errstate(invalid="ignore"):
        labels = everyone.means(np.nan_to_num(clips.labels[:, 0])) / terms[:, 0, :, 0]

    def summary(figures: np.ndarray, summarise: Callable[[pd.Series], float]) -> ByTarget:
        table = pd.DataFrame(figures, columns=clips.targets).where(grouping.scored)
        table.insert(0, MEAN, table.mean(axis=1))
        return {target: Estimate(float(summarise(own.dropna()))) for target, own in table.items()}

    def gaps(values: np.ndarray) -> ByTarget:
        each = [list(map(distribution_gap, seed.T, grouping.by_target)) for seed in values.swapaxes(0, 1)]
        return by_target(np.array([each]), clips.targets)

    correlations = [
        _spearman(labels[scored, at], (labels + bias)[scored, at])
        for at, scored in enumerate(grouping.scored.T)
    ]
    members = pd.DataFrame(
        {"name": grouping.names, "clips": everyone.sizes, "scored": grouping.scored.any(axis=1)}
        | {"ccc": pd.DataFrame(ccc).mean(axis=1)}
        | {
            f"{name}/{target}": figures[:, at]
            for name, figures in (("ccc", ccc), ("bias", bias), ("label", labels))
            for at, target in enumerate(clips.targets)
        }
    )
    if clips.voice and column != clips.voice:
        voices = pd.Series(clips.groupings[clips.voice].codes).where(lambda codes: codes != NO_GROUP)
        members.insert(2, "speakers", voices.groupby(grouping.codes).nunique())
    return Service(
        worst_decile_ccc=summary(ccc, lambda own: own.nsmallest(ceil(len(own) / 10)).mean()),
        worst_decile_bias=summary(np.abs(bias), lambda own: own.nlargest(ceil(len(own) / 10)).mean()),
        ccc_gap=summary(ccc, lambda own: own.max() - own.min() if len(own) > 1 else np.nan),
        rank_correlation=by_target(np.array([[correlations]]), clips.targets),
        wasserstein=gaps(predictions),
        labels_wasserstein=gaps(clips.labels),
        members=members.sort_values(["scored", "ccc"], ascending=[False, True], ignore_index=True),
    )


def _spearman(labels: np.ndarray, predictions: np.ndarray) -> float:
    # Single precision makes ties of means that differ only by rounding.
    means = pd.DataFrame({"labels": labels, "predictions": predictions})
    return (means - labels[:1].sum()).astype(np.float32).corr("spearman", min_periods=3).iloc[0, 1]
