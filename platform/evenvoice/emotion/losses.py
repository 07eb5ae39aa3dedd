"""The default loss. Predictions are models × clips × outputs, and results are models × outputs.

A NaN label stands for a missing one: that clip counts for its other targets only.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# Keeps gradients finite where labels and predictions are both constant.
TINY = 1e-8


def ccc_loss(predictions: Tensor, labels: Tensor) -> Tensor:
    """1 − CCC, which equals the mean squared error over the CCC's denominator."""
    return squared_error(predictions, labels) / ccc_denominator(predictions, labels)


def mean_ccc_loss(predictions: Tensor, labels: Tensor) -> Tensor:
    """The default loss: for each model, the mean of 1 − CCC over the targets."""
    return ccc_loss(predictions, labels).mean(1)


def balanced_cross_entropy(logits: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
    """For each model, on one target's classes. It is 1 for a model that knows nothing, as the CCC loss is.

    `shares` are the classes' shares of the training clips. Each class weighs the same, as it does in the UAR.
    """
    surprises = labelled_mean(-labels.nan_to_num() * logits.log_softmax(-1), labels)
    return (surprises / shares.clamp(min=TINY)).mean(1) / math.log(len(shares))


def loss_with_categories(outputs: Tensor, labels: Tensor, means: Tensor, places: Sequence[slice]) -> Tensor:
    """The default loss where some targets have classes. `means` are those of the training labels."""
    by_target = [
        balanced_cross_entropy(outputs[..., place], labels[:, place], means[place])
        if place.stop - place.start > 1
        else mean_ccc_loss(outputs[..., place], labels[:, place])
        for place in places
    ]
    return torch.stack(by_target).mean(0)


def change_loss(predictions: Tensor, of_copies: Tensor, denominator: Tensor) -> Tensor:
    """How far copies of clips are rated from the clips themselves, on the scale of the CCC loss."""
    return (of_copies - predictions).square().mean(1) / denominator.detach()


def steepness_beside_ccc(losses: Tensor, predictions: Tensor, labels: Tensor) -> Tensor:
    """For each model, how many times as large the gradient of its loss is as that of the CCC loss.

    A term that was balanced against the CCC loss keeps its balance with another when multiplied by this.
    """
    own, usual = (
        torch.autograd.grad(one.sum(), predictions, retain_graph=True)[0].norm(dim=(1, 2))
        for one in (losses, mean_ccc_loss(predictions, labels))
    )
    return own / (usual + TINY)


def squared_error(predictions: Tensor, labels: Tensor) -> Tensor:
    return labelled_mean((predictions - labels.nan_to_num()).square(), labels)


def ccc_denominator(predictions: Tensor, labels: Tensor) -> Tensor:
    centre = labelled_mean(labels, labels)
    return labelled_mean((predictions - centre).square() + (labels - centre).square(), labels) + TINY


def labelled_mean(values: Tensor, labels: Tensor) -> Tensor:
    """Over the last axis but one, where there is a label. It is 0 where there is none."""
    known = ~labels.isnan()
    return values.where(known, 0).sum(-2) / known.sum(-2).clamp(min=1)
