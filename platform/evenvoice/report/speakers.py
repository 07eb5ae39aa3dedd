"""The page's sections on single speakers, on other groups, and on pseudo-speakers."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evenvoice.corpora.manifest import DISJOINT_SPLITS
from evenvoice.report import representation, tables
from evenvoice.report.chosen import Chosen, EmotionResults
from evenvoice.report.contents import Report
from evenvoice.report.figures import GREY, colour, embedded, panel, short

_MOST_PANELS = 12


def section(report: Report) -> dict[str, Any] | None:
    if not ((results := report.results) and (voice := results.voice)):
        return None
    compared = _compared(results, report.recommended)
    return {
        "compared": compared,
        "worst": tables.worst_table(results, voice, compared),
        "means": speaker_means(results, voice, compared),
        "gaps": tables.gap_table(results, voice),
        "two_speakers": representation.two_speakers(results, voice),
        "probe": representation.probe_table(results, voice),
        "probed_seeds": min(representation.PROBED_SEEDS, len(results.reference.trials)),
    }


def groups_section(report: Report) -> dict[str, Any] | None:
    if not (results := report.results):
        return None
    compared = _compared(results, report.recommended)
    columns = {
        column: [
            tables.group_table(results, column),
            tables.gap_table(results, column),
            tables.worst_table(results, column, compared),
        ]
        for column in results.clips.compared
        if column != results.voice
    }
    return {"columns": columns} if columns else None


def clusters_section(report: Report) -> dict[str, Any] | None:
    if not report.sweep.clusters:
        return None
    shares = majority_shares(report.results.manifest) if report.results else {}
    return {
        "clusters": pd.DataFrame(report.sweep.clusters).set_index("split"),
        "majorities": majority_figure(shares) if shares else None,
    }


@embedded
def speaker_means(results: EmotionResults, voice: str, compared: list[Chosen]) -> list[Axes]:
    panels = []
    for target in results.clips.targets.outputs[:_MOST_PANELS]:
        panels.append(axes := panel(target, "mean label", "mean prediction", height=3))
        for chosen in compared:
            members = results.services[voice][chosen.name].members.query("scored")
            labels, bias = members[f"label/{target}"], members[f"bias/{target}"]
            look = {"ms": 6, "mfc": "none"} if chosen is compared[0] else {"ms": 3.5}
            axes.plot(
                labels, labels + bias, "o", color=colour(chosen.name), label=short(chosen.label), **look
            )
        axes.axline((labels.mean(), labels.mean()), slope=1, color=GREY, lw=1, label="no bias")
    return panels


def majority_shares(manifest: pd.DataFrame) -> dict[str, pd.Series]:
    """By split, the share of each speaker's clips in their main cluster. Empty without speaker ids."""
    if not {"speaker", "cluster"} <= set(manifest):
        return {}
    known = manifest.dropna(subset=["speaker", "cluster"])
    shares = known.groupby(["split", "speaker"])["cluster"].value_counts(normalize=True)
    largest = shares.groupby(["split", "speaker"]).max()
    return {split: largest[split] for split in DISJOINT_SPLITS if split in largest}


@embedded
def majority_figure(shares: dict[str, pd.Series]) -> list[Axes]:
    """The fairness paper's Figure 4."""
    panels = []
    for split, own in shares.items():
        title = f"{split}: {len(own)} speakers"
        panels.append(axes := panel(title, "share of clips in the main cluster", "% of speakers", height=2))
        weights = np.full(len(own), 100 / len(own))
        axes.hist(own, [tenth / 10 for tenth in range(11)], weights=weights, color="#0072b2", ec="white")
        axes.set_ylim(0, 100)
    return panels


def _compared(results: EmotionResults, recommended: Chosen | None) -> list[Chosen]:
    """The reference, and the recommended variant if that is another."""
    return [own for own in results.variants.values() if own is results.reference or own is recommended]
