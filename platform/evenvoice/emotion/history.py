"""What training remembers of each model's epochs."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from evenvoice.emotion.checkpoint import State
from evenvoice.emotion.heads.base import Weights
from evenvoice.emotion.selection import accuracy_key, contenders
from evenvoice.emotion.space import EmotionTrial
from evenvoice.store.digests import digest


class History:
    """One model's curves, with the weights and predictions of each epoch that could still be chosen."""

    def __init__(self, trial: EmotionTrial) -> None:
        self.trial, self.name = trial, digest(trial.params())[:16]
        self.curves: dict[str, list[float]] = defaultdict(list)
        self.contenders: dict[int, tuple[Weights, np.ndarray]] = {}

    def add(self, scores: dict[str, float], weights: Weights, predictions: np.ndarray) -> None:
        for name, value in scores.items():
            self.curves[name].append(value)
        if not self._is_validated:
            self.contenders = {self.epochs - 1: (_copied(weights), predictions)}
            return
        grouping = self.trial.groups
        unfairness = self.curves[f"valid/discrimination_{grouping}"] if grouping else None
        accuracy = self.curves[accuracy_key(self.curves, grouping)]
        self.contenders = {
            epoch: self.contenders.get(epoch) or (_copied(weights), predictions)
            for epoch in contenders(accuracy, unfairness, self.trial.ccc_share)
        }

    @property
    def epochs(self) -> int:
        return len(self.curves["train/loss"])

    @property
    def _is_validated(self) -> bool:
        """A model without validation clips trains for all its epochs, and is that of the last."""
        return "valid/ccc" in self.curves

    def has_stopped(self) -> bool:
        """Patience runs from the last epoch that bettered the choice or the best CCC."""
        kept = list(self.contenders)
        last_gain = max(kept[0], kept[-1]) + 1 if kept else 0
        return self._has_diverged() or self.epochs >= min(self.trial.epochs, last_gain + self.trial.patience)

    def failure(self) -> str | None:
        """Why a model that has stopped gives no result."""
        losses = self.curves["train/loss"]
        if self._has_diverged():
            return f"its loss became {losses[-1]} in epoch {len(losses)}"
        return None if self.contenders else "no epoch has a defined validation CCC"

    def record(self) -> dict[str, Any]:
        return {"curves": self.curves, "contenders": list(self.contenders)}

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {}
        for epoch, (weights, predictions) in self.contenders.items():
            arrays[f"{self.name}/{epoch}/predictions"] = predictions
            for name, weight in weights.items():
                arrays[f"{self.name}/{epoch}/weights/{name}"] = weight.numpy()
        return arrays

    def restore(self, state: State) -> None:
        record = state.record[self.name]
        self.curves.update(record["curves"])
        for epoch in record["contenders"]:
            weights = state.under(f"{self.name}/{epoch}/weights/")
            self.contenders[epoch] = (
                {name: torch.tensor(weight) for name, weight in weights.items()},
                state.arrays[f"{self.name}/{epoch}/predictions"],
            )

    def _has_diverged(self) -> bool:
        return not math.isfinite(self.curves["train/loss"][-1])


def _copied(weights: Weights) -> Weights:
    """They stay off the GPU, which a few epochs of an encoder's layers would fill."""
    return {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}
