"""The default head, which needs no frames."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from evenvoice.emotion.feeder import Batch
from evenvoice.emotion.heads.base import (
    Dropout,
    Head,
    HeadSettings,
    Outputs,
    Weights,
    project,
    stacked_linear,
)

_HIDDEN = 64


class Pooled(Head):
    """A small MLP on the standardised mean and standard deviation of the encoder's layers."""

    hidden = _HIDDEN

    def __init__(self, settings: HeadSettings) -> None:
        super().__init__(settings)
        self.dropouts = [
            Dropout(settings.width, settings.input_dropout),
            Dropout(_HIDDEN, settings.dropout),
        ]

    def initial(self) -> Weights:
        modules = {
            "projection": nn.Linear(self.settings.width, _HIDDEN),
            "output": nn.Linear(_HIDDEN, self.settings.targets),
        }
        return dict(nn.ModuleDict(modules).state_dict())

    def __call__(self, weights: Weights, batch: Batch, masks: Sequence[Tensor] | None) -> Outputs:
        rows = self._prepared(batch.rows)
        hidden = functional.gelu(project(rows if masks is None else rows * masks[0], weights, self._dtype))
        hidden = hidden if masks is None else hidden * masks[1]
        return Outputs(stacked_linear(hidden, weights, "output"), hidden)
