"""The training objective. Predictions are models × clips × targets, and results are models × targets."""

from torch import Tensor

# Keeps the gradient finite where labels and predictions are both constant.
_TINY = 1e-8


def ccc_loss(predictions: Tensor, labels: Tensor) -> Tensor:
    """1 − CCC, which equals the mean squared error over the CCC's denominator."""
    error = (predictions - labels).square().mean(1)
    denominator = (predictions - labels.mean(0)).square().mean(1) + labels.var(0, correction=0)
    return error / (denominator + _TINY)


def discrimination_penalty(predictions: Tensor, runs: int, run_length: int) -> Tensor:
    """The discrimination among the equal runs of clips that a batch starts with."""
    means = predictions[:, : runs * run_length].unflatten(1, (runs, run_length)).mean(2)
    return 2 * (means - means.mean(1, keepdim=True)).abs().mean(1)
