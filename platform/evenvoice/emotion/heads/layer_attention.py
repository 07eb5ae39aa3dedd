"""Attentive pooling over a learned mix of layers, beside the pooled head."""

from collections.abc import Callable, Sequence
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from evenvoice.emotion.feeder import Batch
from evenvoice.emotion.head_options import LayerAttentionOptions
from evenvoice.emotion.heads.base import MEAN, Dropout, HeadSettings, Outputs, Weights, stacked_linear
from evenvoice.emotion.heads.frame_parts import deviation, in_parts, moments, thinned
from evenvoice.emotion.heads.pooled import Pooled

# The places of its own dropout masks, after the pooled head's.
_MIXED, _ATTENDED, _SIDE = 2, 3, 4


class LayerAttention(Pooled):
    """The mean of two predictions: the pooled head's, and one from the frames that attention picks.

    In training each clip goes to one side at random, so that neither learns to lean on the other.
    """

    def __init__(self, settings: HeadSettings) -> None:
        super().__init__(settings)
        self._options = LayerAttentionOptions(**settings.options)
        self._layers, self._units = len(settings.layers), self._options.units
        self._width = settings.width // self._layers // 2
        self.hidden = Pooled.hidden + 2 * self._units
        own = Dropout(self._width, settings.dropout), Dropout(2 * self._units, settings.dropout)
        self.dropouts = [*self.dropouts, *own, Dropout(1, 0.5)]

    def initial(self) -> Weights:
        modules = {
            "frames": nn.Linear(self._width, self._units),
            "scores": nn.Linear(self._units, self._units),
            "attended": nn.Linear(2 * self._units, self.settings.targets),
        }
        return super().initial() | nn.ModuleDict(modules).state_dict() | {"mix": torch.zeros(self._layers)}

    def __call__(self, weights: Weights, batch: Batch, masks: Sequence[Tensor] | None) -> Outputs:
        models, device = len(weights["mix"]), self.settings.device
        attended = torch.zeros(len(batch.frames), models, 2 * self._units, device=device)
        chosen = masks[_SIDE][:, 0].nonzero()[:, 0] if masks else torch.arange(len(attended), device=device)
        frame_bytes = 4 * (self._layers * self._width + 2 * models * (self._width + 4 * self._units))

        def of_part(frames: Tensor, mask: Tensor, places: list[int]) -> Tensor:
            return self._attended(weights, frames, mask, masks[_MIXED][chosen[places]] if masks else None)

        if clips := [batch.frames[place] for place in chosen.tolist()]:
            clips = thinned(clips, self._options.frame_step) if masks else clips
            attended[chosen] = in_parts(of_part, clips, lambda frames: frames * frame_bytes, device)
        return self._rated(weights, batch, attended, masks)

    def traceable(self, weights: Weights) -> Callable[..., Tensor]:
        stacked = {name: weight[None] for name, weight in weights.items()}

        def of_clip(rows: Tensor, frames: Tensor) -> Tensor:
            attended = self._attended(stacked, frames[None], torch.ones(1, frames.shape[0], dtype=torch.bool))
            return self._rated(stacked, Batch(rows, torch.arange(2)), attended, None).predictions[0]

        return of_clip

    def _rated(
        self, weights: Weights, batch: Batch, attended: Tensor, masks: Sequence[Tensor] | None
    ) -> Outputs:
        pooled, attended = super().__call__(weights, batch, masks), attended.transpose(0, 1)
        attended = attended * masks[_ATTENDED] if masks else attended
        share = masks[_SIDE] / 2 if masks else 0.5
        predictions = (1 - share) * pooled.predictions + share * stacked_linear(attended, weights, "attended")
        return Outputs(predictions, torch.cat([pooled.hidden, attended], dim=2))

    def _attended(self, weights: Weights, frames: Tensor, mask: Tensor, kept: Tensor | None = None) -> Tensor:
        """Clips × models × each unit's mean and deviation over time, under that unit's own attention."""
        centre, spread = self.constants[MEAN].view(self._layers, 2, -1).unbind(1)
        layers = ((frames.unflatten(2, centre.shape) - centre) / spread.clamp(min=1e-6)).unbind(2)
        shares = weights["mix"].softmax(1).T[..., None, None, None]
        mixed: Tensor = reduce(torch.add, map(torch.mul, shares, layers))
        mixed = mixed if kept is None else mixed * kept[:, None]
        units = functional.gelu(stacked_linear(mixed.flatten(1, 2), weights, "frames"))
        scores = stacked_linear(units, weights, "scores").unflatten(1, mask.shape)
        attention = scores.masked_fill(~mask[..., None], -torch.inf).softmax(2)
        mean, variance = moments(units.unflatten(1, mask.shape), attention)
        return torch.cat([mean, deviation(variance)], dim=2).transpose(0, 1)
