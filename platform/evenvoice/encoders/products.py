"""Linear layers and convolutions with frozen weights, on tensors whose last axis is the channels.

On x86 they call oneDNN directly: the weights are laid out once, and the activation is applied before the
result leaves the registers. In fp32 on AMD cores that is also twice as fast as PyTorch's default, MKL.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import GELUActivation

ONEDNN_ACTIVATIONS: dict[type, tuple[str, list, str]] = {
    nn.Identity: ("none", [], ""),
    nn.ReLU: ("relu", [], ""),
    GELUActivation: ("gelu", [], "none"),
}
TYPICAL_ROWS = 1024
NARROWEST_GROUP = 16
"""On Intel AMX, oneDNN's bf16 convolution gave wrong results for groups of 8 channels (PyTorch 2.11)."""


def uses_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


class Dense:
    """activation(inputs @ weight.T + bias), computed and returned in `dtype`."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: nn.Module | None = None
    ) -> None:
        self._dtype, self._onednn = dtype, uses_onednn(weight.device, dtype)
        self._fused, self._activation = _split_activation(activation, self._onednn)
        self._weight = weight.to(dtype).contiguous()
        self._bias = None if bias is None else bias.to(dtype)
        if self._onednn:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, TYPICAL_ROWS)

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self._dtype).contiguous()
        if self._onednn:
            outputs = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, *self._fused)
        else:
            outputs = functional.linear(inputs, self._weight, self._bias)
        return self._activation(outputs)


class Convolution:
    """activation(conv(inputs)) on [clips, steps, channels], computed and returned in `dtype`."""

    def __init__(self, conv: nn.Conv1d, dtype: torch.dtype, activation: nn.Module | None = None) -> None:
        self._dtype = dtype
        self._onednn = uses_onednn(conv.weight.device, dtype) and conv.weight.shape[1] >= NARROWEST_GROUP
        self._kernel, self._stride, self._margin = conv.kernel_size[0], conv.stride[0], int(conv.padding[0])
        weight, self._bias = conv.weight.to(dtype), None if conv.bias is None else conv.bias.to(dtype)
        if self._onednn:
            self._fused, self._activation = _split_activation(activation, fuse=True)
            self._geometry = ([0, 0], [1, self._stride], [1, 1], conv.groups)
            self._weight = torch.ops.mkldnn._reorder_convolution_weight(
                weight[:, :, None].contiguous(memory_format=torch.channels_last),
                *self._geometry,
                [1, conv.in_channels, 1, TYPICAL_ROWS],
            )
        else:
            # Matrix products, because cuDNN plans afresh for every new length.
            biases = [None] * conv.groups if self._bias is None else self._bias.chunk(conv.groups)
            self._groups = [
                Dense(taps.mT.flatten(1), bias, dtype, activation)
                for taps, bias in zip(weight.chunk(conv.groups), biases, strict=True)
            ]

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self._dtype)
        if self._margin:
            inputs = functional.pad(inputs, (0, 0, self._margin, self._margin))
        if self._onednn:
            image = inputs.contiguous()[:, None].permute(0, 3, 1, 2)
            image = torch.ops.mkldnn._convolution_pointwise(
                image, self._weight, self._bias, *self._geometry, *self._fused
            )
            return self._activation(image[:, :, 0].mT)
        outputs = [
            dense(channels.unfold(1, self._kernel, self._stride).mT.flatten(2))
            for dense, channels in zip(self._groups, inputs.chunk(len(self._groups), dim=2), strict=True)
        ]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)


def _split_activation(activation: nn.Module | None, fuse: bool) -> tuple[tuple[str, list, str], nn.Module]:
    """What oneDNN applies, and what is left to apply after it."""
    activation = activation or nn.Identity()
    if fuse and type(activation) in ONEDNN_ACTIVATIONS:
        return ONEDNN_ACTIVATIONS[type(activation)], nn.Identity()
    return ONEDNN_ACTIVATIONS[nn.Identity], activation
