"""Fit the models of a pack of code trials, and score each trial."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from evenvoice.codes.family import Fitted, Training
from evenvoice.codes.protocol import RetrievalSets, RetrievalTask
from evenvoice.codes.scoring import TOP_KS, Code, detection_figures, query_credits, top_k_accuracy
from evenvoice.codes.space import CodeTrial, family_of
from evenvoice.codes.speed_test import speed_test
from evenvoice.store.results import TrialResult


def train_pack(
    trials: Sequence[CodeTrial],
    sets: RetrievalSets,
    device: torch.device,
    on_epoch: Callable[[int, dict[CodeTrial, float]], None] | None = None,
) -> Iterator[tuple[CodeTrial, TrialResult]]:
    """Yield each trial with its result, which does not depend on the other trials given.

    If the trials share an autoencoder, `on_epoch` gets their validation top-1 as it trains.
    """

    def validate(epoch: int, encoder: np.ndarray) -> None:
        assert on_epoch
        codes = {one: Code(encoder[: one.bits], family_of(one.method).stores == "signs") for one in trials}
        on_epoch(epoch, {trial: top_k_accuracy(code, sets.valid)[1] for trial, code in codes.items()})

    training = Training(sets.train, sets.train_speakers, device, validate if on_epoch else None)
    for trial in trials:
        yield trial, _result(family_of(trial.method).fit(trial, training), sets)


def _result(fitted: Fitted, sets: RetrievalSets) -> TrialResult:
    code = fitted.scorer
    credits = query_credits(code, sets.test)
    metrics = {
        **{f"test/top{k}": float(top) for k, top in zip(TOP_KS, credits.mean(axis=0), strict=True)},
        **{f"test/{name}": figure for name, figure in detection_figures(code, sets.test).items()},
        "valid/top1": top_k_accuracy(code, sets.valid)[1],
        "stored_bytes": fitted.stored_bytes,
        **speed_test(code, sets.test),
    }
    weights = {} if fitted.weights is None else {"mean": sets.mean} | fitted.weights
    return TrialResult(
        metrics=metrics,
        curves=fitted.curves(sets.test),
        weights=weights,
        predictions=_by_speaker(credits[:, 0], sets.test),
        notes=fitted.notes,
    )


def _by_speaker(credits: np.ndarray, task: RetrievalTask) -> dict[str, np.ndarray]:
    """For the report's intervals: each queried speaker's number of queries, and how many found them first."""
    _, speakers, queries = np.unique(task.targets, return_inverse=True, return_counts=True)
    found = np.bincount(speakers, credits)
    return {"queries": queries, "found": found, "gallery": np.array([len(task.gallery)])}
