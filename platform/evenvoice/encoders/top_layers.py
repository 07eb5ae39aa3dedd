"""Some of an encoder's transformer layers as a module of their own, which a head can train."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

# WavLM's own code gives PyTorch's attention a float bias with a boolean mask.
warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask and attn_mask")


class TopLayers(nn.Module):
    """The library's layers, without their dropout. They map the frames of the layer beneath to their own."""

    def __init__(self, stack: Any, beneath: int, top: int, ends_in_norm: bool) -> None:
        """`stack` has all of an encoder's `layers`, and a `layer_norm` that may come after the last."""
        super().__init__()
        self.layers = stack.layers[beneath:top]
        self.norm = stack.layer_norm if ends_in_norm and top == len(stack.layers) else nn.Identity()
        self.eval()

    @property
    def adaptable(self) -> list[str]:
        """The names of the linear layers on which an adapter has an effect."""
        return [name for name, module in self.named_modules() if isinstance(module, nn.Linear)]

    def forward(self, frames: Tensor, mask: Tensor, step: int = 1) -> list[Tensor]:
        """Each layer's clips × frames × width. `mask` is True for real frames, which lie `step` apart."""
        states, arguments = [frames], self._arguments(mask, step)
        for layer in self.layers:
            output = layer(states[-1], **arguments)
            states.append(output[0] if isinstance(output, tuple) else output)
        return [*states[1:-1], self.norm(states[-1])]

    def _arguments(self, mask: Tensor, step: int) -> dict[str, Tensor]:
        return {"attention_mask": torch.where(mask, 0.0, -torch.inf)[:, None, None]}


class WavLmTopLayers(TopLayers):
    """WavLM's first layer has a bias for each distance between two frames, which all its layers use."""

    bias_by_distance: Tensor

    def __init__(self, stack: Any, beneath: int, top: int, ends_in_norm: bool) -> None:
        super().__init__(stack, beneath, top, ends_in_norm)
        first = stack.layers[0].attention
        self._farthest = first.max_distance
        biases = [
            first.compute_bias(self._farthest + 1, 1)[:, 1:, 0].flip(1),
            first.compute_bias(1, self._farthest + 1)[:, 0],
        ]
        self.register_buffer("bias_by_distance", torch.cat(biases, dim=1).detach())

    @property
    def adaptable(self) -> list[str]:
        # Its attention reads its linear layers' weights and never calls them.
        return [name for name in super().adaptable if ".feed_forward." in name]

    def _arguments(self, mask: Tensor, step: int) -> dict[str, Tensor]:
        places = step * torch.arange(mask.shape[1], device=mask.device)
        distances = (places - places[:, None]).clamp(-self._farthest, self._farthest)
        bias = self.bias_by_distance[:, distances + self._farthest]
        return {"attention_mask": mask, "position_bias": bias.repeat(mask.shape[0], 1, 1)}
