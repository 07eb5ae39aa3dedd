"""The ONNX graph that rates one part of a clip: the front end, the encoder and the head, in fp32."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from evenvoice import register
from evenvoice.bundles.emotion import EmotionModel
from evenvoice.bundles.format import WEIGHTS
from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.emotion.shrinking import shrink
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.encoders.families import family_of
from evenvoice.encoders.lookup import frame_shape
from evenvoice.encoders.stock.frames import StockFrames
from evenvoice.encoders.windows import LONGEST_WINDOW, SHORTEST_CLIP
from evenvoice.errors import UserError, described
from evenvoice.export.front_ends import FRONT_ENDS
from evenvoice.export.parts import OPSET

MOST_WEIGHT_BYTES = 2**31 - 2**24
"""A protobuf message ends at 2 GB, and the graph needs some of that."""


class _Part(nn.Module):
    def __init__(self, model: EmotionModel, stock: StockFrames) -> None:
        super().__init__()
        bundle, head, self._frame_layers = model.bundle, model.network.traceable(), model.frame_layers
        self.encoder, self._layers_from, self._head = stock.model, stock.layers_from, head
        self._front_end = FRONT_ENDS[type(stock.extractor).__name__](stock.extractor)
        self._bundle, self._is_pooled = bundle, register.head[bundle.head].traits["pooled"]
        self._places = bundle.described_targets.places

    def forward(self, wave: Tensor) -> Tensor:
        layers = self._layers_from(self._front_end(wave))
        inputs = []
        if self._is_pooled:
            rows = torch.stack([layers[layer] for layer in self._bundle.layers], dim=1)
            inputs.append(torch.stack([rows.mean(0), rows.std(0, correction=0)], dim=1).view(1, -1))
        if self._frame_layers:
            inputs.append(torch.cat([layers[layer] for layer in self._frame_layers], dim=1))
        outputs: Any = self._head(*inputs)
        if shrinking := self._bundle.shrinking:
            centre: Any = torch.tensor(shrinking.centre)
            outputs = shrink(outputs, centre, shrinking.scale)
        # Categories have the default scale, which leaves their probabilities as they are.
        return torch.cat([one.scale.to_ratings(outputs[:, at]) for one, at in self._places.items()], dim=1)


def traced_part(model: EmotionModel) -> onnx.ModelProto:
    """From 1 × samples, as long as the encoder takes in one window, to 1 × outputs on the targets' scales."""
    bundle, encoder = model.bundle, model.frame_encoder
    if not isinstance(encoder, Checkpoint):
        raise refusal(
            model,
            f"its encoder {encoder.name!r} is a plug-in, which takes a NumPy array, and only PyTorch's "
            "operations can be traced",
        )
    stock = family_of(encoder, "frames").load().load(encoder, torch.device("cpu"))
    if (preprocessor := type(stock.extractor).__name__) not in FRONT_ENDS:
        raise refusal(
            model,
            f"{encoder.name} prepares audio with {preprocessor}, and an export knows only "
            + ", ".join(FRONT_ENDS),
        )
    size = _needed_bytes(stock.model, frame_shape(encoder).depth, max(bundle.layers))
    _require_room(model, size + (model.folder / WEIGHTS).stat().st_size)
    part = _Part(model, stock).eval()
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                part,
                (torch.linspace(0, 1000, 2 * SAMPLE_RATE + 777).sin()[None],),
                dynamic_shapes=[{1: torch.export.Dim.DYNAMIC(min=SHORTEST_CLIP, max=LONGEST_WINDOW)}],
                opset_version=OPSET,
                verbose=False,
            )
    except Exception as error:  # A plug-in's code, and each of the exporter's steps, fails in its own way.
        raise refusal(
            model,
            f"PyTorch cannot trace its head {bundle.head!r} on {encoder.name} for audio of every length. "
            + _cause(error),
        ) from error
    assert program
    # A head may bring weights that are not in its bundle, as `finetuned` does with the layers that it tunes.
    weights = [one.const_value for one in program.model.graph.initializers.values()]
    _require_room(model, sum(weight.nbytes for weight in weights if weight is not None))
    # The exporter notes each operation's source, with this machine's paths.
    ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto


def refusal(model: EmotionModel, cause: str) -> UserError:
    return UserError(
        f"{model.bundle.name} cannot be exported: {cause}.\n`evenvoice predict` still runs its folder."
    )


def _require_room(model: EmotionModel, size: int) -> None:
    if size > MOST_WEIGHT_BYTES:
        raise refusal(
            model,
            f"its weights take {size / 2**30:.1f} GB, and an ONNX file holds 2 GB. "
            "A smaller encoder or lower encoder.layers would take less",
        )


def _needed_bytes(encoder: nn.Module, depth: int, top_layer: int) -> int:
    """An export drops the layers above the last one that the head reads."""

    def size(module: nn.Module) -> int:
        return sum(weight.nbytes for weight in module.parameters())

    stacks = [one for one in encoder.modules() if isinstance(one, nn.ModuleList) and len(one) == depth]
    sizes = max(([size(layer) for layer in stack] for stack in stacks), key=sum, default=[0])
    return size(encoder) - sum(sizes[top_layer:])


def _cause(error: Exception) -> str:
    """The exporter's own message is pages of advice. The first error says what went wrong, and where."""
    while isinstance(error.__cause__, Exception):
        error = error.__cause__
    error.args = (str(error).strip().partition("\n")[0].rstrip("."),)
    return described(error)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and prints the whole graph when it fails."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
