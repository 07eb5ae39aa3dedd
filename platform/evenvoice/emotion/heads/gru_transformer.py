"""The paper's head, on kernels that need no padding."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from evenvoice.emotion.damping import damped
from evenvoice.emotion.feeder import Batch
from evenvoice.emotion.heads.base import (
    DAMPED,
    Dropout,
    Head,
    HeadSettings,
    Outputs,
    Weights,
    project,
    stacked_linear,
)
from evenvoice.emotion.kernels import operations


class GruTransformer(Head):
    """A projection, a GRU, a transformer layer, the mean over frames, and two linear layers."""

    hidden = operations.WIDTH

    def __init__(self, settings: HeadSettings) -> None:
        super().__init__(settings)
        self._width, self._targets = settings.width, settings.targets
        self.dropouts = [Dropout(self.hidden, rate) for rate in (0.1, 0.1, 0.1, settings.dropout)]

    def initial(self) -> Weights:
        return dict(self._stock_modules().state_dict())

    def traceable(self, weights: Weights) -> Callable[[Tensor], Tensor]:
        stock = self._stock_modules().eval().requires_grad_(False)
        stock.load_state_dict(weights)

        def of_clip(rows: Tensor) -> Tensor:
            frames, _ = stock["gru"](stock["projection"](self._prepared(rows))[:, None])
            clip = stock["norm"](stock["layer"](frames)).mean(0)
            embeddings = stock["embedding"](clip).view(1, self._targets, self.hidden)
            return (embeddings * weights["output.weight"]).sum(2) + weights["output.bias"]

        return of_clip

    def _stock_modules(self) -> nn.ModuleDict:
        hidden = self.hidden
        modules = {
            "projection": nn.Linear(self._width, hidden),
            "gru": nn.GRU(hidden, hidden),
            "layer": nn.TransformerEncoderLayer(hidden, operations.HEADS, hidden, activation="gelu"),
            "norm": nn.LayerNorm(hidden),
            # A block of the first and a row of the second for each target.
            "embedding": nn.Linear(hidden, self._targets * hidden),
            "output": nn.Linear(hidden, self._targets),
        }
        return nn.ModuleDict(modules)

    def __call__(self, weights: Weights, batch: Batch, masks: Sequence[Tensor] | None) -> Outputs:
        exact = self._dtype == torch.float32

        def linear(name: str, inputs: Tensor) -> Tensor:
            return operations.linear(
                inputs, weights[name.format("weight")], weights[name.format("bias")], exact
            )

        def norm(name: str, inputs: Tensor) -> Tensor:
            return operations.layer_norm(inputs, weights[f"{name}.weight"], weights[f"{name}.bias"])

        def drop(site: int, inputs: Tensor) -> Tensor:
            return inputs if masks is None else inputs * masks[site]

        # Damping the weights has the effect of damping every frame, for far less work.
        projection = {"projection.weight": damped(weights["projection.weight"], self.constants.get(DAMPED))}
        frames = linear("gru.{}_ih_l0", project(batch.rows, weights | projection, self._dtype))
        frames = operations.gru(frames, weights["gru.weight_hh_l0"], weights["gru.bias_hh_l0"], batch.offsets)
        qkv = linear("layer.self_attn.in_proj_{}", frames)
        attended = operations.attention(qkv, batch.offsets, exact)
        frames = norm("layer.norm1", frames + drop(0, linear("layer.self_attn.out_proj.{}", attended)))
        inner = drop(1, functional.gelu(linear("layer.linear1.{}", frames)))
        frames = norm("layer.norm2", frames + drop(2, linear("layer.linear2.{}", inner)))
        clips = operations.clip_means(drop(3, norm("norm", frames)), batch.offsets)
        embeddings = stacked_linear(clips, weights, "embedding").unflatten(2, (self._targets, self.hidden))
        predictions = (embeddings * weights["output.weight"][:, None]).sum(3) + weights["output.bias"][
            :, None
        ]
        return Outputs(predictions, clips)
