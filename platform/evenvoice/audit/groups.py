"""How well each speaker, or each group of any other column, is served."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd

from evenvoice.audit.clips import AuditedClips
from evenvoice.audit.estimates import MEAN, ByTarget, Estimate, by_target
from evenvoice.corpora.targets import Target, Targets
from evenvoice.metrics.classification import recall_of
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
    each rating or class `ccc/…`, `bias/…` (prediction − label) and `label/…` (the mean). Categories add
    `uar/…`, and `recall/…` for each class. Other groups than speakers also count their `speakers`: a group
    of one speaker says nothing about people like them."""


def service(clips: AuditedClips, predictions: np.ndarray, column: str) -> Service:
    grouping, targets = clips.groupings[column], clips.targets
    everyone = Groups(grouping.codes)
    terms = everyone.means(moment_terms(clips.labels, predictions))
    moments = Moments.of(terms)
    ccc, bias = moments.ccc().mean(axis=1), moments.bias.mean(axis=1)
    with np.errstate(invalid="ignore"):
        labels = everyone.means(np.nan_to_num(clips.labels[:, 0])) / terms[:, 0, :, 0]

    def summary(figures: np.ndarray, summarise: Callable[[pd.Series], float]) -> ByTarget:
        table = pd.DataFrame(targets.named(np.where(grouping.scored, figures, np.nan)))
        table.insert(0, MEAN, table[targets.names].mean(axis=1))
        return {target: Estimate(float(summarise(own.dropna()))) for target, own in table.items()}

    def gaps(values: np.ndarray) -> ByTarget:
        each = [list(map(distribution_gap, seed.T, grouping.by_output)) for seed in values.swapaxes(0, 1)]
        return by_target(np.array([each]), clips.targets)

    correlations = [
        _spearman(labels[scored, at], (labels + bias)[scored, at])
        for at, scored in enumerate(grouping.scored.T)
    ]
    members = pd.DataFrame(
        {"name": grouping.names, "clips": everyone.sizes, "scored": grouping.scored.any(axis=1)}
        | {"ccc": pd.DataFrame(targets.by_target(ccc)).mean(axis=1)}
        | {
            f"{name}/{output}": figures[:, at]
            for name, figures in (("ccc", ccc), ("bias", bias), ("label", labels))
            for at, output in enumerate(targets.outputs)
        }
        | _recalls(clips, predictions, everyone)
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


def recall_table(service: Service, target: Target) -> pd.DataFrame:
    """A row for each scored group, lowest UAR first, with its clips, its UAR and each class's recall."""
    members = service.members.query("scored").set_index("name").rename_axis(None)
    keys = ["clips", f"uar/{target.name}", *(f"recall/{output}" for output in target.outputs)]
    table = members[keys].sort_values(keys[1], kind="stable")
    return table.set_axis(["clips", "UAR", *target.classes], axis="columns")


def _recalls(clips: AuditedClips, predictions: np.ndarray, groups: Groups) -> dict[str, np.ndarray]:
    if not (categories := Targets(clips.targets.categories)):
        return {}
    recalls = recall_of(groups.means(clips.recall_terms(predictions))).mean(axis=1)
    return {
        f"{'uar' if name in categories.names else 'recall'}/{name}": own
        for name, own in categories.named(recalls).items()
    }


def _spearman(labels: np.ndarray, predictions: np.ndarray) -> float:
    # Single precision makes ties of means that differ only by rounding.
    means = pd.DataFrame({"labels": labels, "predictions": predictions})
    return (means - labels[:1].sum()).astype(np.float32).corr("spearman", min_periods=3).iloc[0, 1]
