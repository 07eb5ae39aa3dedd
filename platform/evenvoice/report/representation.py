"""What the hidden layer keeps of who is speaking: the paper's Figure 3, and a linear probe."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.stats import gaussian_kde
from sklearn.linear_model import RidgeClassifier
from sklearn.manifold import TSNE
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.preprocessing import scale

from evenvoice.metrics.discrimination import Groups
from evenvoice.report.chosen import Chosen, EmotionResults
from evenvoice.report.figures import embedded, panel, short

PROBED_SEEDS = 3
_PROBED_CLIPS, _FOLDS = 10, 3
_MAPPED_CLIPS = 100
_SHADES = ("#0072b2", "#e69f00")


def probe_table(results: EmotionResults, voice: str) -> pd.DataFrame:
    """How well a ridge classifier names the test speaker from the hidden layer: balanced accuracy."""
    rows = {}
    for chosen in results.variants.values():
        accuracies = []
        for hidden, codes in _hidden_layers(results, chosen, voice, PROBED_SEEDS):
            speakers = Groups(codes, _PROBED_CLIPS)
            if len(speakers) > 1:
                known = speakers.codes >= 0
                accuracies.append(probe(hidden[known], speakers.codes[known]))
                rows[chosen.label] = {
                    "accuracy": np.mean(accuracies),
                    "lowest seed": min(accuracies),
                    "highest seed": max(accuracies),
                    "chance": 1 / len(speakers),
                }
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table if len(results.reference.trials) > 1 else table.filter(["accuracy", "chance"])


def probe(hidden: np.ndarray, speakers: np.ndarray) -> float:
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    classifier = RidgeClassifier(class_weight="balanced")
    return float(
        cross_val_score(classifier, scale(hidden), speakers, scoring="recall_macro", cv=folds).mean()
    )


@embedded
def two_speakers(results: EmotionResults, voice: str) -> list[Axes]:
    """As in the paper, the two are drawn at random: the pair that differs most would flatter any method."""
    grouping = results.clips.groupings[voice]
    at = int(grouping.scored.sum(axis=0).argmax())
    target, labels = results.clips.targets.outputs[at], results.clips.labels[:, 0, at]
    scored = np.flatnonzero(grouping.scored[:, at])
    pair = np.random.default_rng(0).choice(scored, min(2, len(scored)), replace=False)
    shown = [
        own
        for own in results.variants.values()
        if own is results.reference or own.variant.role in ("paper", "ours", "plug-in")
    ]
    panels = []
    for chosen in shown:
        panels.append(
            axes := panel(chosen.label, f"predicted {short(target)}", "density", height=2.1, left=0.35)
        )
        axes.sharey(panels[0])
        for code, shade in zip(pair, _SHADES, strict=False):
            own, name = (grouping.codes == code) & ~np.isnan(labels), short(grouping.names[code])
            _density(axes, chosen.predictions[own, 0, at], shade, "-", f"{name}: predictions")
            _density(axes, labels[own], shade, ":", f"{name}: labels")
        axes.set(yticks=[], xlim=(-1, 1), xticks=[-1, 0, 1])
        left, bottom, width, height = axes.get_position().bounds
        axes.set_position((left, bottom, 0.55 * width, height))
        if layer := next(_hidden_layers(results, chosen, voice, seeds=1), None):
            _map(axes.figure.add_axes((left + 0.62 * width, bottom, 0.42 * width, height)), layer, pair)
    return panels


def _hidden_layers(
    results: EmotionResults, chosen: Chosen, voice: str, seeds: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each seed's hidden layer with its clips' speakers. An adjustment of the baseline has none."""
    for trial in chosen.trials[:seeds]:
        arrays = results.folder.arrays(trial, "predictions")
        if "hidden" in arrays and np.isfinite(arrays["hidden"]).all():
            yield (
                arrays["hidden"].astype(np.float64),
                results.clips.groupings[voice].codes[arrays["hidden_rows"]],
            )


def _density(axes: Axes, values: np.ndarray, shade: str, dashes: str, name: str) -> None:
    if values.std() < 1e-6:
        axes.axvline(values[0], color=shade, ls=dashes, label=name)
    else:
        points = np.linspace(-1, 1, 161)
        axes.plot(points, gaussian_kde(values)(points), dashes, color=shade, label=name)


def _map(axes: Axes, layer: tuple[np.ndarray, np.ndarray], pair: np.ndarray) -> None:
    axes.set_axis_off()
    hidden, codes = layer
    rows = np.concatenate([np.flatnonzero(codes == code)[:_MAPPED_CLIPS] for code in pair])
    if len(np.unique(hidden[rows], axis=0)) < 5:
        return
    tsne = TSNE(
        perplexity=min(30, len(rows) / 4), max_iter=500, method="exact", init="random", random_state=0
    )
    shades = np.where(codes[rows] == pair[0], *_SHADES)
    across, up = tsne.fit_transform(hidden[rows]).T
    axes.scatter(across, up, s=7, c=shades, lw=0)
    axes.text(0.5, -0.12, "hidden layer (t-SNE)", ha="center", va="top", transform=axes.transAxes)
