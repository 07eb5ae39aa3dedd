"""The ordered autoencoder (oAE) and its binary form (obAE)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# Validating a code takes about as long as several of its epochs.
_EPOCHS_BETWEEN_REPORTS = 10


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Everything that decides a trained model, besides the data."""

    train_bits: int
    seed: int
    epochs: int
    batch_size: int
    learning_rate: float
    rate_decay: float
    rate_decay_epochs: int
    weight_decay: float
    temperature: float | None = None
    """None trains oAE, whose units stay real numbers."""


@dataclass(frozen=True, eq=False)
class Autoencoder:
    """Both matrices are units × dimensions, and work on centred embeddings in their own scale."""

    encoder: np.ndarray
    decoder: np.ndarray
    losses: list[float]
    """Each epoch's squared error, as a share of the inputs' variance."""


def relaxed_bits(logits: Tensor, uniform: Tensor, temperature: float) -> Tensor:
    """σ((logit + log(u / (1 − u))) / T): Bernoulli draws that let gradients through."""
    return torch.sigmoid((logits + torch.logit(uniform, eps=1e-7)) / temperature)


def nested_dropout(units: Tensor, cuts: Tensor) -> Tensor:
    """Keep the first `cuts[row]` units of each row, and zero the rest."""
    return units * (torch.arange(units.shape[1], device=units.device) < cuts[:, None])


def train_autoencoder(
    centred: np.ndarray,
    recipe: Recipe,
    device: torch.device,
    on_epoch: Callable[[int, np.ndarray], None] | None = None,
) -> Autoencoder:
    clips, dimension = centred.shape
    rng = np.random.default_rng(recipe.seed)
    noise = torch.Generator(device).manual_seed(recipe.seed)
    scale = float(np.sqrt(np.einsum("ij,ij->i", centred, centred).mean(dtype=np.float64) / dimension))
    encoder, decoder = (
        torch.tensor(
            rng.uniform(-1, 1, (recipe.train_bits, dimension)) / np.sqrt(inputs),
            dtype=torch.float32,
            device=device,
            requires_grad=True,
        )
        for inputs in (dimension, recipe.train_bits)
    )
    optimiser = torch.optim.Adam(
        [encoder, decoder], lr=recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.StepLR(optimiser, recipe.rate_decay_epochs, recipe.rate_decay)
    losses = torch.zeros(recipe.epochs, device=device)
    for epoch in range(recipe.epochs):
        for rows in np.array_split(rng.permutation(clips), -(-clips // recipe.batch_size)):
            batch = torch.from_numpy(centred[rows]).to(device).div_(scale)
            units = batch @ encoder.T
            if recipe.temperature is not None:
                uniform = torch.rand(units.shape, generator=noise, device=device)
                units = relaxed_bits(units, uniform, recipe.temperature)
            cuts = torch.randint(1, recipe.train_bits + 1, (len(rows),), generator=noise, device=device)
            loss = functional.mse_loss(nested_dropout(units, cuts) @ decoder, batch)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses[epoch] += loss.detach() * (len(rows) / clips)
        schedule.step()
        if on_epoch and ((epoch + 1) % _EPOCHS_BETWEEN_REPORTS == 0 or epoch + 1 == recipe.epochs):
            on_epoch(epoch + 1, encoder.detach().cpu().numpy() / scale)
    return Autoencoder(
        encoder=encoder.detach().cpu().numpy() / scale,
        decoder=decoder.detach().cpu().numpy() * scale,
        losses=losses.tolist(),
    )
