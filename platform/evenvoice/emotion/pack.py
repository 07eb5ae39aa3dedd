"""Models that see the same batches, stacked so that they take each step together."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from evenvoice import register
from evenvoice.emotion.checkpoint import State
from evenvoice.emotion.copies import Copies, copies_for
from evenvoice.emotion.data import Split
from evenvoice.emotion.each_model import seeded
from evenvoice.emotion.feeder import Batch, Feeder
from evenvoice.emotion.graphs import Graphed
from evenvoice.emotion.heads.base import Head, Outputs, Weights
from evenvoice.emotion.losses import (
    ccc_denominator,
    change_loss,
    labelled_mean,
    loss_with_categories,
    steepness_beside_ccc,
)
from evenvoice.emotion.objective import stacked_loss, stacked_penalty
from evenvoice.emotion.penalties import Runs, initial_weights
from evenvoice.emotion.sampler import Sampler
from evenvoice.emotion.space import EmotionTrial
from evenvoice.emotion.variants import variant_named


class Pack:
    """The trials differ only in λ. No operation mixes models, and Adam works on each weight apart.

    They share a seed, and so their first weights and their dropout: λ's effect is measured in pairs.
    """

    def __init__(self, trials: Sequence[EmotionTrial], head: Head, feeder: Feeder, sampler: Sampler) -> None:
        self._trial, self._head, self._feeder, self._sampler = trials[0], head, feeder, sampler
        device, penalty = feeder.device, variant_named(self._trial.variant, self._trial.groups).penalty
        self._loss = stacked_loss(register.loss[self._trial.loss])
        self._penalty = stacked_penalty(register.penalty[penalty]) if penalty else None
        with seeded(self._trial.seed, device):
            initial = head.initial()
            self._head_names = list(initial)
            initial |= initial_weights(penalty, head.hidden, int(sampler.codes.max()) + 1)
        self._lambdas = torch.tensor([trial.lambda_ for trial in trials], device=device)
        self._copies: list[Copies] = []
        self._dropout = torch.Generator(device).manual_seed(self._trial.seed)
        self._start(
            {name: torch.stack([weight] * len(trials)).to(device) for name, weight in initial.items()}
        )
        averaged = [
            name for name in self._head_names if self._trial.averaging_epochs and _has_mean(initial[name])
        ]
        self._averages = {name: self._weights[name].detach().clone() for name in averaged}

    def _average(self, steps_taken: int) -> None:
        latest = [self._weights[name].detach() for name in self._averages]
        window = max(1, min(steps_taken, self._trial.averaging_epochs * self._sampler.steps))
        torch._foreach_lerp_(list(self._averages.values()), latest, 1 / window)

    def _start(self, weights: Weights) -> None:
        on_gpu = self._feeder.device.type == "cuda"
        self._weights = {
            name: weight.detach().requires_grad_(name not in self._head.untrained)
            for name, weight in weights.items()
        }
        self._optimiser = torch.optim.Adam(
            self._weights.values(),
            lr=self._trial.learning_rate,
            weight_decay=self._trial.weight_decay,
            decoupled_weight_decay=self._trial.optimiser == "adamw",
            fused=True,
            capturable=on_gpu,
        )
        # A user's code may wait for the GPU or branch on values, which a replayed graph cannot.
        # Nor can it fetch frames from the store.
        can_replay = on_gpu and all(method.traits["stacked"] for method in self._trial.trained_with)
        self._graphed = Graphed() if can_replay and not self._feeder.frames else None

    @property
    def weights(self) -> Weights:
        """The models as they are scored and saved: averaged, and without the weights of a penalty."""
        return {name: self._weights[name] for name in self._head_names} | self._averages

    def keep(self, models: list[int]) -> None:
        """Go on with these models only."""
        saved = self._optimiser.state_dict()
        saved["state"] = {
            index: {name: value[models] if value.ndim else value for name, value in state.items()}
            for index, state in saved["state"].items()
        }
        self._lambdas = self._lambdas[models]
        self._averages = {name: weight[models] for name, weight in self._averages.items()}
        self._start({name: weight[models] for name, weight in self._weights.items()})
        self._optimiser.load_state_dict(saved)

    def state(self) -> dict[str, np.ndarray]:
        """All that the next epoch depends on. The batches follow from the epoch's number."""
        tensors = {f"dropout/{self._dropout.device.type}": self._dropout.get_state()}
        tensors |= {f"averages/{name}": weight for name, weight in self._averages.items()}
        for name, weight in self._weights.items():
            tensors[f"weights/{name}"] = weight
            tensors |= {f"adam/{name}/{part}": one for part, one in self._optimiser.state[weight].items()}
        return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}

    def restore(self, state: State, models: list[int]) -> None:
        """Take up a saved pack's models at these places, one for each of this pack's trials."""
        device = self._feeder.device

        def saved(prefix: str) -> Weights:
            return {
                name: torch.tensor(array[models] if array.ndim else array, device=device)
                for name, array in state.under(prefix).items()
            }

        weights, self._averages = saved("weights/"), saved("averages/")
        self._start({name: weights[name] for name in self._weights})
        moments = {at: own for at, name in enumerate(self._weights) if (own := saved(f"adam/{name}/"))}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        # Another kind of device has another generator, which starts from the seed.
        if (dropout := state.arrays.get(f"dropout/{device.type}")) is not None:
            self._dropout.set_state(torch.tensor(dropout))

    def train_epoch(self, train: Split, epoch: int) -> np.ndarray:
        """Each model's mean loss."""
        # A user's module draws its own dropout. A seed for each epoch lets a resumed pack draw the same.
        with seeded(
            int(np.random.default_rng([self._trial.seed, epoch]).integers(2**32)), self._feeder.device
        ):
            return self._train_epoch(train, epoch)

    def _train_epoch(self, train: Split, epoch: int) -> np.ndarray:
        batches = self._sampler.batches(epoch)
        all_labels = self._feeder.send(train.labels[batches].astype(np.float32))
        all_groups = self._feeder.send(self._sampler.run_groups(batches))
        lambdas = self._lambdas * self._sampler.is_grouped(epoch)
        means, variances = (
            self._feeder.send(moment(train.labels, axis=0).astype(np.float32))
            for moment in (np.nanmean, np.nanvar)
        )
        total = torch.zeros_like(lambdas)
        self._copies = copies_for(self._trial, train)
        pairs = self._sampler.pairs(self._copies, epoch)
        for step, chosen in enumerate(np.hstack([train.rows[batches], pairs])):
            batch = self._feeder.batch(chosen)
            noise = [
                torch.rand(len(batch.rows), dropout.width, generator=self._dropout, device=total.device)
                for dropout in self._head.dropouts
            ]
            inputs = (*batch[:2], all_labels[step], all_groups[step], lambdas, means, variances, *noise)
            frames = batch.frames if epoch >= self._head.frozen_epochs else ()
            total += (
                self._graphed(self._step, *inputs) if self._graphed else self._step(*inputs, frames=frames)
            )
            if self._averages:
                self._average(epoch * len(batches) + step + 1)
        return total.cpu().numpy() / len(batches)

    def _step(
        self,
        rows: Tensor,
        offsets: Tensor,
        labels: Tensor,
        groups: Tensor,
        lambdas: Tensor,
        means: Tensor,
        variances: Tensor,
        *noise: Tensor,
        frames: Sequence[np.ndarray] = (),
    ) -> Tensor:
        clips = len(labels)
        outputs = self._head.in_training(self._weights, Batch(rows, offsets, frames), clips, noise)
        rated, settings = self._head.with_probabilities(outputs.predictions), self._head.settings
        predictions, hidden = rated[:, :clips], outputs.hidden[:, :clips]
        if settings.categories and self._trial.loss == "ccc":
            losses = loss_with_categories(outputs.predictions[:, :clips], labels, means, settings.places)
        else:
            losses = self._loss(predictions, labels)
        if self._copies:
            counts = list(map(self._sampler.pair_count, self._copies))
            originals, copies = (side.split(counts, dim=1) for side in rated[:, clips:].chunk(2, dim=1))
            # A batch with one or two labels of a target can have a denominator near 0.
            denominator = ccc_denominator(predictions, labels).maximum(variances)
            steepness = 1 if self._trial.loss == "ccc" else steepness_beside_ccc(losses, predictions, labels)
            for kind, own, of_copies in zip(self._copies, originals, copies, strict=True):
                change = labelled_mean(change_loss(own, of_copies, denominator).T, labels.nanmean(0)[:, None])
                losses = losses + (kind.weight or self._lambdas) * steepness * change
        if self._penalty:
            shape = self._sampler.runs, self._sampler.run_length
            parts = (
                part[..., : math.prod(shape), :].unflatten(-2, shape)
                for part in (predictions, hidden, labels)
            )
            losses = losses + self._penalty(Runs(*parts, groups), lambdas, self._weights)  # type: ignore[call-arg]
        self._optimiser.zero_grad()
        losses.sum().backward()
        self._optimiser.step()
        return losses.detach()


def _has_mean(weight: Tensor) -> bool:
    """A module's buffer may be a count, or a mask of infinities."""
    return weight.is_floating_point() and bool(weight.isfinite().all())


@torch.no_grad()
def predict(head: Head, weights: Weights, feeder: Feeder, rows: np.ndarray) -> Outputs:
    """The outputs without dropout, with ratings clipped to the labels' range and classes as probabilities."""
    size = 512 if feeder.device.type == "cuda" or head.settings.pooled else 64
    batches = (feeder.batch(rows[first : first + size]) for first in range(0, len(rows), size))
    with seeded(0, feeder.device):
        predictions, hidden = zip(*(head(weights, batch, None) for batch in batches), strict=True)
    return Outputs(
        head.with_probabilities(torch.cat(predictions, dim=1)).clamp(-1, 1), torch.cat(hidden, dim=1)
    )
