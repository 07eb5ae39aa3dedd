"""Figures with one mark for each speaker."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from evenvoice.audit.groups import Service
from evenvoice.audit.wording import printable
from evenvoice.corpora.manifest import DISJOINT_SPLITS
from evenvoice.report.chosen import EmotionResults
from evenvoice.report.figures import GREY, colour, embedded, legend_beside, panels

_NAMED = 3
_PANELS_A_ROW, _MOST_PANELS = 3, 12


@embedded
def speaker_means(results: EmotionResults, services: dict[str, Service]) -> Figure:
    outputs = results.clips.targets.outputs[:_MOST_PANELS]
    rows, columns = math.ceil(len(outputs) / _PANELS_A_ROW), min(len(outputs), _PANELS_A_ROW)
    figure, grid = panels(rows, columns, height=3.3 * rows, width=2 + 3 * columns)
    for spare in grid.flat[len(outputs) :]:
        spare.set_axis_off()
    shown = [
        own for own in results.variants.values() if own is results.reference or own.variant.role == "ours"
    ]
    for axes, target in zip(grid.flat, outputs, strict=False):
        for chosen in shown:
            members = services[chosen.name].members.query("scored")
            labels, bias = members[f"label/{target}"], members[f"bias/{target}"]
            axes.plot(
                labels, labels + bias, "o", color=colour(chosen.name), ms=4, alpha=0.7, label=chosen.label
            )
            for at in bias.abs().nlargest(_NAMED if chosen is results.reference else 0).index:
                name, point = printable(members.at[at, "name"])[:16], (labels[at], labels[at] + bias[at])
                axes.annotate(name, point, (3, 3), textcoords="offset points", fontsize=8)
        axes.axline((labels.mean(), labels.mean()), slope=1, color=GREY, lw=1, label="no bias")
        axes.set(title=target, xlabel="mean label")
    for axes in grid[:, 0]:
        axes.set_ylabel("mean prediction")
    legend_beside(figure, grid[0, 0])
    return figure


def majority_shares(manifest: pd.DataFrame) -> dict[str, pd.Series]:
    """By split, the share of each speaker's clips in their main cluster. Empty without speaker ids."""
    if not {"speaker", "cluster"} <= set(manifest):
        return {}
    known = manifest.dropna(subset=["speaker", "cluster"])
    shares = known.groupby(["split", "speaker"])["cluster"].value_counts(normalize=True)
    largest = shares.groupby(["split", "speaker"]).max()
    return {split: largest[split] for split in DISJOINT_SPLITS if split in largest}


@embedded
def majority_figure(shares: dict[str, pd.Series]) -> Figure:
    """The paper's Figure 4."""
    figure, (row,) = panels(1, len(shares), height=2.5, width=2 + 3 * len(shares), sharey=True)
    for axes, (split, own) in zip(row, shares.items(), strict=True):
        axes.hist(
            own, np.arange(11) / 10, weights=np.full(len(own), 100 / len(own)), color="#0072b2", ec="white"
        )
        axes.set(title=f"{split}: {len(own)} speakers", xlabel="share of clips in the speaker's main cluster")
    row[0].set_ylabel("% of speakers")
    return figure
