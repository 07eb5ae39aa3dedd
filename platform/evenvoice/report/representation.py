"""What the hidden layer keeps of who is speaking: the paper's Figure 3, and a linear probe."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde
from sklearn.linear_model import RidgeClassifier
from sklearn.manifold import TSNE
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.preprocessing import scale

from evenvoice.audit.wording import printable
from evenvoice.metrics.discrimination import Groups
from evenvoice.report.chosen import Chosen, EmotionResults
from evenvoice.report.figures import embedded, panels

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
def two_speakers(results: EmotionResults, voice: str) -> Figure:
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
    layers = [next(_hidden_layers(results, own, voice, seeds=1), None) for own in shown]
    rows = 2 if any(layers) else 1
    figure, grid = panels(rows, len(shown), height=0.5 + 2.2 * rows, width=min(11, 2 + 3 * len(shown)))
    for chosen, layer, (top, *below) in zip(shown, layers, grid.T, strict=True):
        top.sharey(grid[0, 0])
        for code, shade in zip(pair, _SHADES, strict=False):
            own = (grouping.codes == code) & ~np.isnan(labels)
            name = f"{voice} {printable(grouping.names[code])[:30]}"
            _density(top, chosen.predictions[own, 0, at], shade, "-", name)
            _density(top, labels[own], shade, ":", "their labels")
        top.set(title=chosen.label, xlabel=f"predicted {target}", yticks=[], xlim=(-1, 1), xticks=[-1, 0, 1])
        for axes in below:
            _map(axes, layer, pair)
    grid[0, 0].set_ylabel("density")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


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


def _map(axes: Axes, layer: tuple[np.ndarray, np.ndarray] | None, pair: np.ndarray) -> None:
    axes.set_axis_off()
    if layer is None:
        return
    hidden, codes = layer
    rows = np.concatenate([np.flatnonzero(codes == code)[:_MAPPED_CLIPS] for code in pair])
    if len(np.unique(hidden[rows], axis=0)) < 5:
        return
    tsne = TSNE(
        perplexity=min(30, len(rows) / 4), max_iter=500, method="exact", init="random", random_state=0
    )
    shades = np.where(codes[rows] == pair[0], *_SHADES)
    across, up = tsne.fit_transform(hidden[rows]).T
    axes.scatter(across, up, s=12, c=shades, lw=0)
    axes.set_title("t-SNE of the hidden layer", fontsize=9)
