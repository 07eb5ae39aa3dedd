"""Replays a training step as a CUDA graph: the step's kernels are too short to hide their launches."""

from collections.abc import Callable

import torch
from torch import Tensor


class Graphed:
    """Calls `step` directly the first time that it sees some input shapes, and replays it after that.

    The result is valid until the next call.
    """

    def __init__(self) -> None:
        self._seen: set[tuple[torch.Size, ...]] = set()
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, step: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._seen:
            self._seen.add(shapes)
            return step(*inputs)
        if shapes not in self._graphs:
            graph, slots = torch.cuda.CUDAGraph(), [torch.empty_like(tensor) for tensor in inputs]
            with torch.cuda.graph(graph, pool=self._pool):
                self._graphs[shapes] = graph, slots, step(*slots)
        graph, slots, result = self._graphs[shapes]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return result
