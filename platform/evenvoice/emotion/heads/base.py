"""What a pack asks of a head. A head is a function of stacked weights, whose first axis is the model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenvoice.emotion.damping import damped
from evenvoice.emotion.feeder import Batch
from evenvoice.hardware import compute_dtype
from evenvoice.settings import Precision

Weights = dict[str, Tensor]

DAMPED = "input.damped"
"""Among a head's constants, if it was trained with copies of clips: the directions that it damps."""
MEAN, _DEVIATION = "input.mean", "input.deviation"
_ROWS_IN_CACHE = 512


@dataclass(frozen=True, kw_only=True)
class HeadSettings:
    width: int
    """How many values a row of features has."""
    targets: int
    """How many outputs they have in all."""
    pooled: bool
    """Whether a clip is one row of statistics, which is standardised, or a row a frame."""
    device: torch.device
    layers: tuple[int, ...] = ()
    """The encoder's layers that a row holds."""
    load_layers: Callable[[int, int], Any] | None = None
    """The encoder's layers above the first number, up to the second, as a module."""
    longest: int = 1
    """The most rows that a clip had in the sweep, and so a length that the head is known to take."""
    precision: Precision = "fp32"
    seed: int = 0
    dropout: float = 0
    input_dropout: float = 0
    options: Mapping[str, Any] = field(default_factory=dict)
    """The head's own arguments."""
    places: Sequence[slice] = ()
    """Each target's outputs. A target with several has classes, for which a head gives logits."""

    @property
    def categories(self) -> list[slice]:
        return [place for place in self.places if place.stop - place.start > 1]


class Dropout(NamedTuple):
    width: int
    rate: float


class Outputs(NamedTuple):
    predictions: Tensor
    """Models × clips × outputs."""
    hidden: Tensor
    """Models × clips × units: what the output layers read."""


class Head(ABC):
    hidden: int
    """How many units the output layers read."""
    dropouts: Sequence[Dropout] = ()
    """Training passes one mask for each, with a row for each of the batch's."""
    untrained: Collection[str] = ()
    """The weights that the optimiser leaves alone, such as a batch norm's running mean."""
    frozen_epochs = 0
    """In so many epochs it trains on its rows alone, without the frames beside them."""

    def __init__(self, settings: HeadSettings) -> None:
        self.settings = settings
        self._dtype = compute_dtype(settings.precision, settings.device)
        self.constants: Weights = {}
        """The same for all models and not trained, but part of a saved model."""
        if settings.pooled:
            self.standardise([np.zeros((1, settings.width))])

    @abstractmethod
    def initial(self) -> Weights:
        """One model's first weights, from torch's global generator."""

    @abstractmethod
    def __call__(self, weights: Weights, batch: Batch, masks: Sequence[Tensor] | None) -> Outputs:
        """The models' outputs. Without dropout masks, they are the outputs of trained models."""

    def in_training(self, weights: Weights, batch: Batch, clips: int, noise: Sequence[Tensor]) -> Outputs:
        """The outputs for a batch whose first `clips` are followed by pairs of a clip and its copy.

        `noise` has uniform draws for each of the dropouts. The pairs get no dropout, which would make a clip
        and its copy differ by chance.
        """
        masks = [
            draws.ge_(rate).div_(1 - rate) for draws, (_, rate) in zip(noise, self.dropouts, strict=True)
        ]
        if len(batch.offsets) - 1 > clips:
            places = torch.arange(len(batch.rows), device=batch.rows.device)[:, None]
            masks = [mask.masked_fill_(places >= batch.offsets[clips], 1) for mask in masks]
        return self(weights, batch, masks)

    def traceable(self, weights: Weights) -> Callable[..., Tensor]:
        """One trained model, from one clip's rows to 1 × outputs, in operations that an export can follow.

        A head that reads frames beside its rows gets them as a second argument.
        """
        stacked = {name: weight[None] for name, weight in weights.items()}
        return lambda rows: self(stacked, Batch(rows, torch.arange(2) * rows.shape[0]), None).predictions[0]

    def with_probabilities(self, predictions: Tensor) -> Tensor:
        """The head's predictions, with each class's probability in the place of its logit."""
        if not (categories := self.settings.categories):
            return predictions
        own = [(predictions[..., place], place in categories) for place in self.settings.places]
        return torch.cat([part.softmax(-1) if has_classes else part for part, has_classes in own], -1)

    def witnesses(self, weights: Weights) -> Weights:
        """Values that are saved with a model, and that only the same code computes again from its weights."""
        return {}

    def standardise(self, train: Iterable[np.ndarray]) -> None:
        """Take each input's mean and deviation from the training clips' pooled rows."""
        count, total, squares = 0, np.zeros(()), np.zeros(())
        for (row,) in train:
            count, total, squares = count + 1, total + row, squares + np.square(row, dtype=np.float64)
        mean = total / count
        deviation = np.sqrt((squares / count - mean**2).clip(0))
        deviation = np.where(deviation > 1e-6 * (1 + abs(mean)), deviation, math.inf)
        for name, values in (MEAN, mean), (_DEVIATION, deviation):
            self.constants[name] = torch.tensor(values, dtype=torch.float32, device=self.settings.device)

    def spread(self, clips: np.ndarray) -> np.ndarray:
        """The unit in which the head sees each input, given some clips' mean rows."""
        if self.settings.pooled:
            return self.constants[_DEVIATION].cpu().numpy()
        return np.array(clips.std(0).mean() or np.inf)

    def _prepared(self, rows: Tensor) -> Tensor:
        if self.settings.pooled:
            rows = (rows - self.constants[MEAN]) / self.constants[_DEVIATION]
        return damped(rows, self.constants.get(DAMPED))


def project(rows: Tensor, weights: Weights, dtype: torch.dtype) -> Tensor:
    """The layer named `projection`. All models read the same rows, so one wide product serves the pack."""
    weight, bias = weights["projection.weight"], weights["projection.bias"]
    projected = functional.linear(_converted(rows, dtype), weight.flatten(0, 1).to(dtype))
    by_model = projected.unflatten(1, bias.shape).transpose(0, 1)
    return by_model.to(bias.dtype, memory_format=torch.contiguous_format) + bias[:, None]


def stacked_linear(clips: Tensor, weights: Weights, name: str) -> Tensor:
    return torch.baddbmm(weights[f"{name}.bias"][:, None], clips, weights[f"{name}.weight"].mT)


def _converted(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """From fp16 to bf16 a CPU goes value by value. Through fp32 it uses vectors, for the same bits."""
    if not (rows.is_cpu and (rows.dtype, dtype) == (torch.float16, torch.bfloat16)):
        return rows.to(dtype)
    converted = torch.empty_like(rows, dtype=dtype)
    for source, target in zip(rows.split(_ROWS_IN_CACHE), converted.split(_ROWS_IN_CACHE), strict=True):
        target.copy_(source.float())
    return converted
