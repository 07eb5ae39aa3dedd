"""The `encoder` section of a search space."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evenvoice.errors import UserError
from evenvoice.settings import EncoderPrecision, Settings

FRAME_STATISTICS = "frame-statistics"
"""As `speaker`: the frame encoder's first statistics. They separate synthetic voices, but not real ones."""

Layer = int | float | Literal["last"]


def _layer(given: Any) -> Any:
    if isinstance(given, str) and given.replace(".", "", 1).isdigit():
        given = float(given) if "." in given else int(given)
    if given == "last" or (type(given) is int and given >= 0) or (type(given) is float and 0 <= given <= 1):
        return given
    raise ValueError("a layer is `last`, a whole number from 0, or a share of the depth from 0.0 to 1.0")


def _layer_sets(given: Any) -> Any:
    """One layer, a list of layers that are used together, or a list of such lists to sweep."""
    layers = given if isinstance(given, list | tuple) else [given]
    return layers if layers and all(isinstance(one, list | tuple) for one in layers) else [layers]


LayerSet = Annotated[tuple[Annotated[Layer, BeforeValidator(_layer)], ...], Field(min_length=1)]


class EncoderSettings(Settings):
    frames: str | None = "facebook/hubert-base-ls960"
    speaker: str | None = "speechbrain/spkrec-ecapa-voxceleb"
    layers: Annotated[tuple[LayerSet, ...], BeforeValidator(_layer_sets)] = ((0.33, 0.5, 0.67, 1.0),)
    keep: Literal["frames", "pooled"] | None = None
    """Every layer's pooled statistics are always kept. By default, frames are kept if the head needs them."""
    precision: EncoderPrecision = "auto"
    trust_remote_code: bool = False
    """Whether a frame encoder may run the code in its own repository."""

    def layer_sets(self, depth: int) -> list[tuple[int, ...]]:
        def number(layer: Layer) -> int:
            if isinstance(layer, int) and layer > depth:
                raise UserError(f"encoder.layers has {layer}, but {self.frames} has layers 0 to {depth}.")
            return depth if layer == "last" else layer if isinstance(layer, int) else round(layer * depth)

        return list(dict.fromkeys(tuple(sorted({*map(number, layers)})) for layers in self.layers))
