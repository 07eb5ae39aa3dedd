"""Linear layers and convolutions with frozen weights, on tensors whose last axis is the channels.

For floats on x86 they call oneDNN directly: the weights are laid out once, and the activation is applied
before the result leaves the registers. On AMD cores with AVX-512, PyTorch's MKL takes twice as long.
"""

from collections.abc import Callable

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


def uses_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    return (
        device.type == "cpu"
        and dtype.is_floating_point
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def values_of(dtype: torch.dtype) -> torch.dtype:
    """What a product in `dtype` takes and gives. Integers exist only within a product."""
    return dtype if dtype.is_floating_point else torch.float32


def finer_than_bf16(dtype: torch.dtype) -> torch.dtype:
    """For the few layers that bf16 would spoil."""
    return torch.float32 if dtype == torch.bfloat16 else dtype


class Dense:
    """activation(inputs @ weight.T + bias), computed in `dtype`."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: nn.Module | None = None
    ) -> None:
        self._values, self._activation = values_of(dtype), activation or nn.Identity()
        weight, bias = weight.to(self._values).contiguous(), None if bias is None else bias.to(self._values)
        self._product: Callable[[Tensor], Tensor]
        if dtype == torch.int16:
            # Numba takes a moment to import, and the other formats do without it.
            from evenvoice.encoders.fast.int16 import Int16Product

            if gelu := isinstance(activation, GELUActivation):
                self._activation = nn.Identity()
            self._product = Int16Product(weight, bias, gelu)
        elif uses_onednn(weight.device, dtype):
            fused, self._activation = _split_activation(self._activation)
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
            linear = torch.ops.mkldnn._linear_pointwise
            self._product = lambda inputs: linear(inputs.contiguous(), weight, bias, *fused)
        else:
            self._product = lambda inputs: functional.linear(inputs.contiguous(), weight, bias)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._activation(self._product(inputs.to(self._values)))


class Convolution:
    """activation(conv(inputs)) on [clips, steps, channels], computed in `dtype`."""

    def __init__(self, conv: nn.Conv1d, dtype: torch.dtype, activation: nn.Module | None = None) -> None:
        self._values = values_of(dtype)
        # On Intel AMX, oneDNN's grouped bf16 convolution is many times slower than matrix products.
        self._onednn = uses_onednn(conv.weight.device, dtype) and (conv.groups == 1 or dtype == torch.float32)
        self._kernel, self._stride, self._margin = conv.kernel_size[0], conv.stride[0], int(conv.padding[0])
        weight = conv.weight.to(self._values)
        self._bias = None if conv.bias is None else conv.bias.to(self._values)
        if self._onednn:
            self._fused, self._activation = _split_activation(activation or nn.Identity())
            self._geometry = ([0, 0], [1, self._stride], [1, 1], conv.groups)
            self._weight = torch.ops.mkldnn._reorder_convolution_weight(
                weight[:, :, None].contiguous(memory_format=torch.channels_last),
                *self._geometry,
                [1, conv.in_channels, 1, TYPICAL_ROWS],
            )
        else:
            # Matrix products also suit a GPU, where cuDNN plans afresh for every new length.
            biases = [None] * conv.groups if self._bias is None else self._bias.chunk(conv.groups)
            self._groups = [
                Dense(taps.mT.flatten(1), bias, dtype, activation)
                for taps, bias in zip(weight.chunk(conv.groups), biases, strict=True)
            ]

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self._values)
        if self._margin:
            inputs = functional.pad(inputs, (0, 0, self._margin, self._margin))
        if self._onednn:
            image = inputs.contiguous()[:, None].permute(0, 3, 1, 2)
            image = torch.ops.mkldnn._convolution_pointwise(
                image, self._weight, self._bias, *self._geometry, *self._fused
            )
            return self._activation(image[:, :, 0].mT)
        outputs = [
            dense(self._patches(channels))
            for dense, channels in zip(self._groups, inputs.chunk(len(self._groups), dim=2), strict=True)
        ]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)

    def _patches(self, inputs: Tensor) -> Tensor:
        """[clips, outputs' steps, kernel × channels]. With the channels last, each is one run of memory."""
        channels = inputs.shape[2]
        return inputs.contiguous().flatten(1).unfold(1, self._kernel * channels, self._stride * channels)


def _split_activation(activation: nn.Module) -> tuple[tuple[str, list, str], nn.Module]:
    """What oneDNN applies, and what is left to apply after it."""
    if type(activation) in ONEDNN_ACTIVATIONS:
        return ONEDNN_ACTIVATIONS[type(activation)], nn.Identity()
    return ONEDNN_ACTIVATIONS[nn.Identity], activation
