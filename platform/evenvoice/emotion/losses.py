"""The CCC loss. Predictions are models × clips × targets, and results are models × targets."""

from torch import Tensor

# Keeps gradients finite where labels and predictions are both constant.
TINY = 1e-8


def ccc_loss(predictions: Tensor, labels: Tensor) -> Tensor:
    """1 − CCC, which equals the mean squared error over the CCC's denominator."""
    return (predictions - labels).square().mean(1) / ccc_denominator(predictions, labels)


def ccc_denominator(predictions: Tensor, labels: Tensor) -> Tensor:
    return (predictions - labels.mean(0)).square().mean(1) + labels.var(0, correction=0) + TINY
