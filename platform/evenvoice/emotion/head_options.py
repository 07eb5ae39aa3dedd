"""`emotion.head_options`: the arguments of a head, and how a trial's parameters hold them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, StrictInt

from evenvoice.errors import UserError
from evenvoice.register import Method
from evenvoice.settings import Settings

PREFIX = "head_options."


def _decoded(value: object) -> Any:
    """The command line gives every value as text, and so does YAML for a number such as 1e-3."""
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def _as_parameter(given: object) -> object:
    value = _decoded(given)
    return value if type(value) in (int, float, str) else json.dumps(value, default=str)


Option = Annotated[int | float | str, BeforeValidator(_as_parameter)]
"""A number or a word. Anything else, such as a list or `true`, is kept as JSON text."""


def arguments_in(params: Mapping[str, object]) -> dict[str, Any]:
    """The head's keyword arguments, from a trial's parameters."""
    return {key.removeprefix(PREFIX): _decoded(one) for key, one in params.items() if key.startswith(PREFIX)}


class FrameOptions(Settings):
    """The options of a built-in head that reads frames beside the pooled statistics."""

    frame_step: PositiveInt = 1
    """Training reads one frame in so many. Predictions read all."""

    def frame_layers(self, layers: tuple[int, ...]) -> tuple[int, ...]:
        """The layers whose frames are read, given those whose statistics are."""
        return layers

    def completed(self, sure_epochs: int) -> Self:
        """With the defaults that depend on other settings. No model stops before `sure_epochs`."""
        return self


class LayerAttentionOptions(FrameOptions):
    frame_step: PositiveInt = 4
    units: PositiveInt = 128


class FinetunedOptions(FrameOptions):
    tuned_layers: Annotated[StrictInt, Field(ge=1)] | Annotated[float, Field(gt=0, le=1)] = 0.33
    """How many, or what share, of the layers up to the highest that the head reads."""
    rank: NonNegativeInt = 16
    """Of the LoRA adapters. With 0, the layers' own weights train."""
    rate_share: PositiveFloat = 1
    """The tuned layers' learning rate, as a share of the head's."""
    frozen_epochs: NonNegativeInt = 10
    """The head first trains alone, since a random head's gradients would spoil the encoder."""

    def frame_layers(self, layers: tuple[int, ...]) -> tuple[int, ...]:
        top, tuned = layers[-1], self.tuned_layers
        if (count := tuned if isinstance(tuned, int) else max(round(tuned * top), 1)) > top:
            raise UserError(
                f"The head finetuned cannot tune {count} layers, since encoder.layers ends at layer {top}. "
                "Name a higher layer, or lower emotion.head_options.tuned_layers."
            )
        return (top - count,)

    def completed(self, sure_epochs: int) -> Self:
        defaults = {
            "frozen_epochs": min(self.frozen_epochs, sure_epochs // 2),
            "rate_share": 1.0 if self.rank else 0.03,
        }
        own = self.model_copy(update=defaults | self.model_dump(exclude_unset=True))
        if own.frozen_epochs >= sure_epochs:
            raise ValueError(
                f"training may end within the {own.frozen_epochs} frozen_epochs, with no layer tuned; "
                "lower them, or raise emotion.epochs and emotion.patience"
            )
        return own


def frame_layers(head: Method, layers: tuple[int, ...], arguments: Mapping[str, Any]) -> tuple[int, ...]:
    """The layers whose frames the store must hold for a head that is given `layers`."""
    if options := head.traits["options"]:
        return options(**arguments).frame_layers(layers)
    return () if head.traits["pooled"] else layers
