"""The one training loop: a pack trains until each of its models has chosen an epoch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from evenvoice.emotion.data import EmotionData, Split
from evenvoice.emotion.feeder import Feeder
from evenvoice.emotion.heads import GruTransformer, Head, Pooled, Weights
from evenvoice.emotion.pack import Pack, predict
from evenvoice.emotion.sampler import Sampler
from evenvoice.emotion.scoring import figures, score
from evenvoice.emotion.selection import contenders
from evenvoice.emotion.space import EmotionTrial
from evenvoice.hardware import compute_dtype
from evenvoice.store.results import TrialResult

# Enough for the report's picture and probe of the hidden layer.
_HIDDEN_CLIPS = 3000


class History:
    """One model's curves, with the weights and predictions of each epoch that could still be chosen."""

    def __init__(self, trial: EmotionTrial) -> None:
        self.trial = trial
        self.curves: dict[str, list[float]] = defaultdict(list)
        self.contenders: dict[int, tuple[Weights, np.ndarray]] = {}

    def add(self, scores: dict[str, float], weights: Weights, predictions: np.ndarray) -> None:
        for name, value in scores.items():
            self.curves[name].append(value)
        grouping = self.trial.groups
        unfairness = self.curves[f"valid/discrimination_{grouping}"] if grouping else None
        self.contenders = {
            epoch: self.contenders.get(epoch)
            or ({name: weight.detach().clone() for name, weight in weights.items()}, predictions)
            for epoch in contenders(self.curves["valid/ccc"], unfairness, self.trial.ccc_share)
        }

    def has_stopped(self) -> bool:
        """Patience runs from the last epoch that bettered the choice or the best CCC."""
        epochs, kept = len(self.curves["valid/ccc"]), list(self.contenders)
        last_gain = max(kept[0], kept[-1]) + 1 if kept else 0
        return epochs >= min(self.trial.epochs, last_gain + self.trial.patience)


def fit(
    trials: Sequence[EmotionTrial],
    head: Head,
    feeder: Feeder,
    train: Split,
    valid: Split,
    on_epoch: Callable[[int], None],
) -> Iterator[History]:
    """Yield each model as it stops. The test split never gets here."""
    grouping = trials[0].groups
    sampler = Sampler(trials[0], len(train.rows), train.groups[grouping] if grouping else None)
    pack = Pack(trials, head, feeder, sampler)
    histories = [History(trial) for trial in trials]
    for epoch in range(trials[0].epochs):
        losses = pack.train_epoch(train, epoch)
        predictions = (
            predict(head, pack.weights, feeder, valid.rows).predictions.transpose(0, 1).cpu().numpy()
        )
        curves = {f"valid/{name}": values.mean(1) for name, values in figures(predictions, valid).items()}
        for model, history in enumerate(histories):
            scores = {
                name: float(values[model]) for name, values in (curves | {"train/loss": losses}).items()
            }
            history.add(
                scores, {name: weight[model] for name, weight in pack.weights.items()}, predictions[:, model]
            )
        on_epoch(epoch + 1)
        going = [model for model, history in enumerate(histories) if not history.has_stopped()]
        yield from (history for history in histories if history.has_stopped())
        if not going:
            return
        if len(going) < len(histories):
            pack.keep(going)
            histories = [histories[model] for model in going]


class EmotionTrainer:
    """Trains packs one after another, and keeps their features at hand between them."""

    def __init__(self, data: EmotionData, device: torch.device) -> None:
        self._data, self._device = data, device
        self._feeders: dict[tuple[tuple[int, ...], bool], Feeder] = {}

    def train(
        self, trials: Sequence[EmotionTrial], on_epoch: Callable[[int], None] = lambda epoch: None
    ) -> Iterator[tuple[EmotionTrial, TrialResult]]:
        data, feeder = self._data, self._feeder(trials[0])
        head = self._head(trials[0], feeder)
        diverged = []
        for history in fit(trials, head, feeder, data.train, data.valid, on_epoch):
            if history.contenders:
                yield history.trial, self._result(history, head, feeder)
            else:
                diverged.append(history.trial.penalty)
        if diverged:
            raise FloatingPointError(
                f"no epoch has a defined validation CCC at λ = {diverged}; try a lower emotion.learning_rate"
            )

    def _feeder(self, trial: EmotionTrial) -> Feeder:
        features = trial.layers, trial.head == "pooled"
        if features not in self._feeders:
            self._feeders.clear()
            self._feeders[features] = Feeder(self._data.read_features(*features), self._device)
        return self._feeders[features]

    def _head(self, trial: EmotionTrial, feeder: Feeder) -> Head:
        targets, dtype = len(self._data.targets), compute_dtype(trial.precision, self._device)
        if trial.head == "pooled":
            train = (feeder.clips[row] for row in self._data.train.rows)
            return Pooled(train, targets, (trial.input_dropout or 0, trial.dropout), dtype, self._device)
        return GruTransformer(feeder.clips[0].shape[1], targets, trial.dropout, dtype)

    def _result(self, history: History, head: Head, feeder: Feeder) -> TrialResult:
        data = self._data
        epoch, (weights, valid) = next(iter(history.contenders.items()))
        alone = {name: weight[None] for name, weight in weights.items()}
        test, hidden = (output[0].cpu().numpy() for output in predict(head, alone, feeder, data.test.rows))
        shown = np.linspace(0, len(test) - 1, min(len(test), _HIDDEN_CLIPS)).round().astype(np.int64)
        return TrialResult(
            metrics=score(test, data.test, "test", data.targets)
            | score(valid, data.valid, "valid", data.targets)
            | {"chosen_epoch": epoch + 1},
            curves=dict(history.curves),
            weights={name: weight.cpu().numpy() for name, weight in (weights | head.constants).items()},
            predictions={
                "valid": valid,
                "test": test,
                "hidden": hidden[shown].astype(np.float16),
                "hidden_rows": shown,
            },
        )
