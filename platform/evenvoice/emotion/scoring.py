"""A split's figures, under the flat keys of trials.csv and MLflow."""

from collections.abc import Callable, Sequence

import numpy as np

from evenvoice.emotion.data import Split, voice_column
from evenvoice.metrics.agreement import ccc
from evenvoice.metrics.discrimination import Groups, discrimination
from evenvoice.metrics.resampling import permutation_floor


def figures(predictions: np.ndarray, split: Split) -> dict[str, np.ndarray]:
    """From predictions as clips × models × targets, each figure as models × targets."""
    return {"ccc": ccc(split.labels[:, None], predictions)} | {
        f"discrimination_{name}": _by_target(discrimination, predictions, groups)
        for name, groups in split.scored_groups.items()
    }


def score(predictions: np.ndarray, split: Split, name: str, targets: Sequence[str]) -> dict[str, float]:
    """One model's figures: the mean over the targets, and each target's own. Named test sets follow."""
    by_target = {figure: values[0] for figure, values in figures(predictions[:, None], split).items()}
    unlabelled = np.isnan(split.labels)
    predicted, labelled = (
        np.ma.array(values, mask=unlabelled).std(0) for values in (predictions, split.labels)
    )
    by_target["spread"] = (predicted / labelled).filled(np.nan)
    if voice := voice_column(split):
        groups = split.scored_groups[voice]
        by_target["discrimination_residual"] = _by_target(discrimination, predictions - split.labels, groups)
        by_target["discrimination_floor"] = _by_target(permutation_floor, predictions, groups)
    scores = {}
    for figure, values in by_target.items():
        scores[f"{name}/{figure}"] = float(values.mean())
        for target, value in zip(targets, values, strict=True):
            scores[f"{name}/{figure}/{target}"] = float(value)
    for part_name, part in split.parts.items():
        scores |= score(predictions[part.rows], part, f"{name}/{part_name}", targets)
    return scores


def label_scores(test: Split, targets: Sequence[str]) -> dict[str, float]:
    """The discrimination of the labels themselves, which a perfect model would score."""
    scores = score(test.labels, test, "test", targets)
    return {
        key: value for key, value in scores.items() if "/discrimination_" in key and "_residual" not in key
    }


def _by_target(
    figure: Callable[[np.ndarray, Groups], np.ndarray], values: np.ndarray, groups: Sequence[Groups]
) -> np.ndarray:
    return np.stack([figure(values[..., target], own) for target, own in enumerate(groups)], axis=-1)
