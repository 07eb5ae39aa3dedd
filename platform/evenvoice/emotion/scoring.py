"""A split's figures, under the flat keys of trials.csv and MLflow."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from evenvoice import register
from evenvoice.corpora.targets import Target, Targets
from evenvoice.emotion.data import Split, voice_column
from evenvoice.metrics.agreement import ccc
from evenvoice.metrics.classification import recall
from evenvoice.metrics.discrimination import NO_GROUP, Groups, discrimination
from evenvoice.metrics.resampling import permutation_floor, residual_floor


def figures(predictions: np.ndarray, split: Split) -> dict[str, np.ndarray]:
    """From predictions as clips × models × outputs, each model's figures as means over the targets."""
    means = {name: split.targets.mean(values) for name, values in _figures(predictions, split).items()}
    return means | _accuracy(predictions, split)


def score(predictions: np.ndarray, split: Split, name: str, metrics: Sequence[str] = ()) -> dict[str, float]:
    """One model's figures: the mean over the targets, each target's own and each class's. Test sets follow.

    `metrics` names the registered figures to give beside the usual ones.
    """
    by_output = {figure: values[0] for figure, values in _figures(predictions[:, None], split).items()}
    by_output |= {
        one: _metric(one, predictions, split) for one in ("spread", *metrics) if one not in by_output
    }
    if voice := voice_column(split):
        groups, errors = split.scored_groups[voice], predictions - split.labels
        by_output["discrimination_residual"] = _by_output(discrimination, errors, groups)
        by_output["discrimination_residual_floor"] = _by_output(residual_floor, errors, groups)
        by_output["discrimination_floor"] = _by_output(permutation_floor, predictions, groups)
    scores = {figure: values[0] for figure, values in _accuracy(predictions[:, None], split).items()}
    for target, recalls in _recalls(predictions[:, None], split).items():
        scores[f"uar/{target.name}"] = Targets([target]).mean(recalls[0])
        scores |= {f"recall/{one}": value for one, value in zip(target.outputs, recalls[0], strict=True)}
    for figure, values in by_output.items():
        scores[figure] = split.targets.mean(values)
        scores |= {f"{figure}/{one}": value for one, value in split.targets.named(values).items()}
    named = {f"{name}/{figure}": float(value) for figure, value in scores.items()}
    for part_name, part in split.parts.items():
        named |= score(predictions[part.rows], part, f"{name}/{part_name}", metrics)
    return named


def _figures(predictions: np.ndarray, split: Split) -> dict[str, np.ndarray]:
    """From predictions as clips × models × outputs, each figure as models × outputs."""
    return {"ccc": ccc(split.labels[:, None], predictions)} | {
        f"discrimination_{name}": _by_output(discrimination, predictions, groups)
        for name, groups in split.scored_groups.items()
    }


def _recalls(predictions: np.ndarray, split: Split) -> dict[Target, np.ndarray]:
    return {
        target: recall(split.labels[:, None, place], predictions[..., place])
        for target, place in split.targets.categories.items()
    }


def _accuracy(predictions: np.ndarray, split: Split) -> dict[str, np.ndarray]:
    """With categories: each model's `uar`, and its `score`, the mean of the targets' UAR or CCC."""
    if not (recalls := _recalls(predictions, split)):
        return {}
    by_output = ccc(split.labels[:, None], predictions)
    for target, own in recalls.items():
        by_output[:, split.targets.places[target]] = own
    return {
        "uar": Targets(recalls).mean(np.hstack(list(recalls.values()))),
        "score": split.targets.mean(by_output),
    }


def metrics_in(params: Mapping[str, object]) -> list[str]:
    """The further figures that a trial with these parameters records."""
    return str(params["metrics"]).split("+") if "metrics" in params else []


def label_scores(test: Split) -> dict[str, float]:
    """The discrimination of the labels themselves, which a perfect model would score."""
    scores = score(test.labels, test, "test") if len(test.rows) else {}
    return {
        key: value for key, value in scores.items() if "/discrimination_" in key and "_residual" not in key
    }


def _metric(name: str, predictions: np.ndarray, split: Split) -> np.ndarray:
    """For each output, a registered figure on the clips that have its label."""
    metric, voice, values = register.metric[name].load(), voice_column(split), []
    for output, known in enumerate(~np.isnan(split.labels.T)):
        groups = split.scored_groups[voice][output].codes if voice else np.full(len(known), NO_GROUP)
        own = predictions[known, output], split.labels[known, output], groups[known]
        if np.size(value := metric(*own) if known.any() else np.nan) != 1 or value is None:
            raise ValueError(f"the metric {name} must return one number, not {value!r:.80}")
        values.append(float(np.ravel(value)[0]))
    return np.array(values)


def _by_output(
    figure: Callable[[np.ndarray, Groups], np.ndarray], values: np.ndarray, groups: Sequence[Groups]
) -> np.ndarray:
    return np.stack([figure(values[..., at], own) for at, own in enumerate(groups)], axis=-1)
