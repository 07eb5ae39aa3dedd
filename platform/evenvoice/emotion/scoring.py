"""A split's figures, under the flat keys of trials.csv and MLflow."""

from collections.abc import Sequence

import numpy as np

from evenvoice.emotion.data import Split, voice_column
from evenvoice.metrics.agreement import ccc
from evenvoice.metrics.discrimination import discrimination
from evenvoice.metrics.resampling import permutation_floor


def figures(predictions: np.ndarray, split: Split) -> dict[str, np.ndarray]:
    """From predictions as clips × models × targets, each figure as models × targets."""
    return {"ccc": ccc(split.labels[:, None], predictions)} | {
        f"discrimination_{name}": discrimination(predictions, groups) for name, groups in split.groups.items()
    }


def score(predictions: np.ndarray, split: Split, name: str, targets: Sequence[str]) -> dict[str, float]:
    """One model's figures: the mean over the targets, and each target's own."""
    scores, by_target = (
        {},
        {figure: values[0] for figure, values in figures(predictions[:, None], split).items()},
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        by_target["spread"] = predictions.std(0) / split.labels.std(0)
    if voice := voice_column(split):
        by_target["discrimination_residual"] = discrimination(predictions - split.labels, split.groups[voice])
        by_target["discrimination_floor"] = permutation_floor(predictions, split.groups[voice])
    for figure, values in by_target.items():
        scores[f"{name}/{figure}"] = float(values.mean())
        for target, value in zip(targets, values, strict=True):
            scores[f"{name}/{figure}/{target}"] = float(value)
    return scores
