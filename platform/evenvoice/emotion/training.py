"""The one training loop: a pack trains until each of its models has chosen an epoch."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from evenvoice import register
from evenvoice.emotion.checkpoint import Checkpoint, State
from evenvoice.emotion.copies import Copies, copies_for
from evenvoice.emotion.damping import damped_directions
from evenvoice.emotion.data import EmotionData, Split
from evenvoice.emotion.feeder import Feeder
from evenvoice.emotion.head_options import arguments_in
from evenvoice.emotion.heads import build_head
from evenvoice.emotion.heads.base import DAMPED, Head, HeadSettings
from evenvoice.emotion.history import History
from evenvoice.emotion.pack import Pack, predict
from evenvoice.emotion.sampler import Sampler
from evenvoice.emotion.scoring import figures, score
from evenvoice.emotion.space import EmotionTrial
from evenvoice.store.results import TrialResult

# Enough for the report's picture and probe of the hidden layer.
_HIDDEN_CLIPS = 3000

OnEpoch = Callable[[int, Sequence[History]], None]
"""Is told an epoch's number, from 1, and the histories of the models that trained in it."""


class Diverged(FloatingPointError):
    """Raised after all the other models of the pack have been yielded."""

    def __init__(self, reasons: dict[EmotionTrial, str]) -> None:
        super().__init__("; ".join(reasons.values()))
        self.reasons = reasons


def fit(
    trials: Sequence[EmotionTrial],
    head: Head,
    feeder: Feeder,
    train: Split,
    valid: Split,
    on_epoch: OnEpoch,
    checkpoint: Checkpoint | None = None,
) -> Iterator[History]:
    """Yield each model as it stops, but none that stopped before the checkpoint.

    The test split never gets here.
    """
    grouping = trials[0].groups
    sampler = Sampler(trials[0], len(train.rows), train.groups[grouping] if grouping else None)
    histories, saved = [History(trial) for trial in trials], checkpoint.load() if checkpoint else None
    if not (histories := [one for one in histories if not saved or one.name in saved.record]):
        return
    pack = Pack([history.trial for history in histories], head, feeder, sampler)
    if saved:
        pack.restore(saved, [list(saved.record).index(history.name) for history in histories])
        for history in histories:
            history.restore(saved)
    for epoch in range(histories[0].epochs, trials[0].epochs):
        losses = pack.train_epoch(train, epoch)
        predictions, curves = np.empty((0, len(histories))), {}
        if len(valid.rows):
            outputs = predict(head, pack.weights, feeder, valid.rows)
            predictions = outputs.predictions.transpose(0, 1).cpu().numpy()
            curves = {f"valid/{name}": values for name, values in figures(predictions, valid).items()}
        for model, history in enumerate(histories):
            scores = {
                name: float(values[model]) for name, values in (curves | {"train/loss": losses}).items()
            }
            history.add(
                scores, {name: weight[model] for name, weight in pack.weights.items()}, predictions[:, model]
            )
        on_epoch(epoch + 1, histories)
        going = [model for model, history in enumerate(histories) if not history.has_stopped()]
        yield from (history for history in histories if history.has_stopped())
        if not going:
            return
        if len(going) < len(histories):
            pack.keep(going)
            histories = [histories[model] for model in going]
        if checkpoint and checkpoint.is_due():
            arrays = {name: array for history in histories for name, array in history.arrays().items()}
            checkpoint.save(State({one.name: one.record() for one in histories}, pack.state() | arrays))


def _changes(kind: Copies, head: Head, feeder: Feeder) -> np.ndarray:
    """Pairs × inputs: how far each copy lies from its clip, in the units in which the head sees them."""
    clips, copies = (
        np.stack([feeder.clips[row].mean(0, dtype=np.float32) for row in rows]) for rows in kind.pairs.T
    )
    return (copies - clips) / head.spread(clips)


class EmotionTrainer:
    """Trains packs one after another, and keeps their features at hand between them."""

    def __init__(self, data: EmotionData, device: torch.device) -> None:
        self._data, self._device = data, device
        self._feeders: dict[tuple[object, ...], Feeder] = {}

    def train(
        self,
        trials: Sequence[EmotionTrial],
        on_epoch: OnEpoch = lambda epoch, histories: None,
        checkpoint: Checkpoint | None = None,
    ) -> Iterator[tuple[EmotionTrial, TrialResult]]:
        data, feeder = self._data, self._feeder(trials[0])
        head = self._head(trials[0], feeder)
        if kinds := copies_for(trials[0], data.train):
            changes = [_changes(own, head, feeder) for own in kinds]
            directions = damped_directions(changes, sum(own.directions for own in kinds))
            head.constants[DAMPED] = directions.to(self._device)
        reasons = {}
        for history in fit(trials, head, feeder, data.train, data.valid, on_epoch, checkpoint):
            trial = history.trial
            if failure := history.failure():
                reasons[trial] = (
                    f"{trial.variant} at λ = {trial.lambda_:g}, seed {trial.seed}: {failure}; "
                    "try a lower λ or emotion.learning_rate"
                    + "".join(
                        f", or look for a NaN in {one.name}"
                        for one in trial.trained_with
                        if not one.is_built_in
                    )
                )
            else:
                yield trial, self._result(history, head, feeder)
        if reasons:
            raise Diverged(reasons)

    def _feeder(self, trial: EmotionTrial) -> Feeder:
        features, read = (trial.layers, trial.is_pooled, trial.frame_layers), self._data.read_features
        if features not in self._feeders:
            self._feeders.clear()
            beside = read(trial.frame_layers, False) if trial.is_pooled and trial.frame_layers else ()
            self._feeders[features] = Feeder(read(trial.layers, trial.is_pooled), self._device, beside)
        return self._feeders[features]

    def _head(self, trial: EmotionTrial, feeder: Feeder) -> Head:
        settings = HeadSettings(
            width=feeder.clips[0].shape[1],
            targets=len(self._data.targets.outputs),
            places=list(self._data.targets.places.values()),
            pooled=trial.is_pooled,
            layers=trial.layers,
            load_layers=self._data.load_layers,
            longest=feeder.longest,
            device=self._device,
            precision=trial.precision,
            seed=trial.seed,
            dropout=trial.dropout or 0,
            input_dropout=trial.input_dropout or 0,
            options=arguments_in(trial.params()),
        )
        head = build_head(register.head[trial.head], settings)
        if trial.is_pooled:
            head.standardise(feeder.clips[row] for row in self._data.train.rows)
        return head

    def _result(self, history: History, head: Head, feeder: Feeder) -> TrialResult:
        data, metrics = self._data, history.trial.metrics or ()
        epoch, (weights, valid) = next(iter(history.contenders.items()))
        weights = {name: weight.to(self._device) for name, weight in weights.items()}
        alone = {name: weight[None] for name, weight in weights.items()}
        predictions = {"valid": valid}
        if "valid" not in data.held_out:
            predictions = {
                "train": predict(head, alone, feeder, data.train.rows).predictions[0].cpu().numpy()
            }
        if "test" in data.held_out:
            test, hidden = (one[0].cpu().numpy() for one in predict(head, alone, feeder, data.test.rows))
            shown = np.linspace(0, len(test) - 1, min(len(test), _HIDDEN_CLIPS)).round().astype(np.int64)
            predictions |= {"test": test, "hidden": hidden[shown].astype(np.float16), "hidden_rows": shown}
        scores: dict[str, float] = {}
        for name, split in data.held_out.items():
            scores |= score(predictions[name], split, name, metrics)
        saved = weights | head.constants | head.witnesses(weights)
        return TrialResult(
            metrics=scores | {"chosen_epoch": epoch + 1},
            curves=dict(history.curves),
            weights={name: weight.cpu().numpy() for name, weight in saved.items()},
            predictions=predictions,
        )
