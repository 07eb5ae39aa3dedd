"""Fit the models of a pack of code trials, and score each trial."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch

from evenvoice.codes.autoencoder import Autoencoder, Recipe, train_autoencoder
from evenvoice.codes.baselines import principal_axes, principal_hyperplanes, random_hyperplanes
from evenvoice.codes.decoded import DecodedModels
from evenvoice.codes.orderliness import orderliness
from evenvoice.codes.protocol import RetrievalSets
from evenvoice.codes.scoring import Code, Scorer, detection_figures, top_k_accuracy
from evenvoice.codes.space import BINARY_METHODS, DECODED_METHODS, TRAINED_METHODS, CodeTrial
from evenvoice.codes.speed_test import speed_test
from evenvoice.store.results import TrialResult


def train_pack(
    trials: Sequence[CodeTrial], sets: RetrievalSets, device: torch.device
) -> Iterator[tuple[CodeTrial, TrialResult]]:
    """Yield each trial with its result, which does not depend on the other trials given.

    A linear code is `(unit-length embedding − mean) @ encoder.T`, or its signs for a binary method.
    """
    linear, decoded = _LinearModels(sets, device), DecodedModels(sets)
    for trial in trials:
        if trial.method in DECODED_METHODS:
            yield trial, _decoded_result(trial, decoded, sets)
        else:
            yield trial, _linear_result(trial, linear, sets)


def _linear_result(trial: CodeTrial, models: "_LinearModels", sets: RetrievalSets) -> TrialResult:
    encoder, binary = models.encoder(trial), trial.method in BINARY_METHODS
    weights = {"mean": sets.mean} if encoder is None else {"mean": sets.mean, "encoder": encoder}
    curves = {}
    if trial.method in TRAINED_METHODS:
        autoencoder = models.autoencoder(trial)
        weights["decoder"] = autoencoder.decoder[: trial.bits]
        curves["train/loss"] = autoencoder.losses
    if encoder is not None and not binary:
        curves |= orderliness(encoder, weights.get("decoder", encoder), sets.test)
    units = sets.dimension if encoder is None else len(encoder)
    metrics = _metrics(Code(encoder, binary), sets, -(-units // 8) if binary else 4 * units)
    return TrialResult(metrics=metrics, curves=curves, weights=weights)


def _decoded_result(trial: CodeTrial, models: DecodedModels, sets: RetrievalSets) -> TrialResult:
    code, weights = models.code(trial), {}
    if trial.method == "nested":
        codebooks = models.nested(trial).cut(trial.bits).codebooks
        weights = {"mean": sets.mean, "codebooks": codebooks} | vars(code.frontend)
    return TrialResult(metrics=_metrics(code, sets, code.stored(sets.train[:1]).nbytes), weights=weights)


class _LinearModels:
    """Fits each model when a trial first asks for it."""

    def __init__(self, sets: RetrievalSets, device: torch.device) -> None:
        self._sets = sets
        self._device = device
        self._autoencoders: dict[Recipe, Autoencoder] = {}

    def encoder(self, trial: CodeTrial) -> np.ndarray | None:
        match trial.method:
            case "dense":
                return None
            case "pca":
                return self._axes[: trial.bits]
            case "lsh":
                return random_hyperplanes(trial.bits, self._sets.dimension, trial.seed)
            case "pca_lsh":
                return principal_hyperplanes(trial.bits, self._axes, trial.seed)
            case _:
                return self.autoencoder(trial).encoder[: trial.bits]

    def autoencoder(self, trial: CodeTrial) -> Autoencoder:
        recipe = Recipe(**trial.model_dump(exclude={"method", "bits"}, exclude_none=True))
        if recipe not in self._autoencoders:
            self._autoencoders[recipe] = train_autoencoder(self._sets.train, recipe, self._device)
        return self._autoencoders[recipe]

    @cached_property
    def _axes(self) -> np.ndarray:
        return principal_axes(self._sets.train)


def _metrics(code: Scorer, sets: RetrievalSets, stored_bytes: int) -> dict[str, float]:
    return {
        **{f"test/top{k}": accuracy for k, accuracy in top_k_accuracy(code, sets.test).items()},
        **{f"test/{name}": figure for name, figure in detection_figures(code, sets.test).items()},
        "valid/top1": top_k_accuracy(code, sets.valid)[1],
        "stored_bytes": stored_bytes,
        **speed_test(code, sets.test),
    }
