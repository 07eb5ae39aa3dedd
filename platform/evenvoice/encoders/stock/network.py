"""What the stock networks share: a library's model in fp32, which can also compute in another format."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from evenvoice.encoders.fast.products import Dense


class StockNetwork:
    def __init__(self, model: Any, device: torch.device) -> None:
        self.model, self.device = model.to(device), device
        self.in_precision: Callable[[], AbstractContextManager] = nullcontext

    def at(self, dtype: torch.dtype) -> Self:
        """The same model, with its products in `dtype`."""
        other = copy.copy(self)
        if dtype == torch.bfloat16:
            other.in_precision = lambda: torch.autocast(self.device.type, dtype)
        elif dtype == torch.int16:
            layers = _Int16Layers()
            other.in_precision = lambda: layers
        return other


class _Int16Layers(TorchFunctionMode):
    """Within it, linear layers compute in int16. The model itself is not changed."""

    def __init__(self) -> None:
        super().__init__()
        self._layers: dict[tuple[int, ...], Dense] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is nn.functional.linear and not kwargs and isinstance(args[1], nn.Parameter):
            inputs, weight, bias = args[0], args[1], args[2] if args[2:] else None
            if bias is None or isinstance(bias, nn.Parameter):
                if (key := (id(weight), id(bias))) not in self._layers:
                    self._layers[key] = Dense(weight, bias, torch.int16)
                return self._layers[key](inputs).contiguous()
        return function(*args, **kwargs or {})
