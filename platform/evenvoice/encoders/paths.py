"""Which path a model takes on this machine: our fast one, or the stock one through its own library.

The first time that a machine meets a model, each path is compared with the library in fp32. Values can rule
a path out, and the time chooses only between paths of the job's precision.
"""

import logging
import time
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np
import torch

from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.encoders.families import Role, family_of
from evenvoice.encoders.remembered import remembered
from evenvoice.encoders.stock.network import StockNetwork
from evenvoice.hardware import compute_dtype, describe, encoder_precision, is_out_of_memory
from evenvoice.settings import EncoderPrecision

PathName = Literal["fast", "stock", "stock in fp32"]
Outputs = Callable[[Any, list[np.ndarray]], torch.Tensor]
"""From a network and clips to its results, as [layers, rows, width]."""

LEAST_COSINE, LEAST_COSINE_IN_FP32 = 0.99, 0.9999
_ROUNDS, _NOISE = 3, 1.05

log = logging.getLogger(__name__)


@torch.inference_mode()
def load_network(
    checkpoint: Checkpoint,
    role: Role,
    device: torch.device,
    precision: EncoderPrecision,
    outputs: Outputs,
    path: PathName | None = None,
) -> Any:
    """The model on its best path. `path` forces one, to test or to time it."""
    family = family_of(checkpoint, role).load()
    dtype = compute_dtype(encoder_precision(device) if precision == "auto" else precision, device)
    stock = family.load(checkpoint, device)
    if not isinstance(stock, StockNetwork):
        return stock
    builders: dict[PathName, Callable[[], Any]] = {}
    if hasattr(family, "faster"):
        builders["fast"] = cache(lambda: family.faster(stock, dtype))
    builders |= {"stock": cache(lambda: stock.at(dtype)), "stock in fp32": lambda: stock}
    if not path:
        question = {"model": checkpoint.revision, "role": role, "dtype": str(dtype), "on": describe(device)}
        least = LEAST_COSINE_IN_FP32 if dtype == torch.float32 else LEAST_COSINE
        # Other programs do not add to a thread's own time.
        clock = time.thread_time if device.type == "cpu" else time.perf_counter
        answer = remembered(question, lambda: _compare(builders, outputs, least, clock))
        path = answer["path"]
        if answer["reason"]:
            log.warning("%s runs by the path `%s` here: %s.", checkpoint.name, path, answer["reason"])
    assert path
    return builders[path]()


def _compare(
    builders: dict[PathName, Callable[[], Any]],
    outputs: Outputs,
    least_cosine: float,
    clock: Callable[[], float],
) -> dict[str, Any]:
    clips = _sample()
    reference = outputs(builders["stock in fp32"](), clips)
    right, faults = dict[PathName, Any](), []
    for path in [path for path in builders if path != "stock in fp32"]:
        try:
            network = builders[path]()
            fault = _fault(outputs(network, clips), reference, least_cosine)
        except Exception as error:  # A fast path can meet a layer that it does not know.
            if is_out_of_memory(error):
                raise
            fault = f"fails with {error!r}"
        if not fault:
            right[path] = network
        elif "fast" not in right:
            faults.append(f"`{path}` {fault}")

    def seconds(path: PathName) -> float:
        started = clock()
        outputs(right[path], clips)
        return clock() - started

    # Noise should not decide, so the fast path loses only if it loses every round.
    if len(right) > 1 and all(seconds("fast") > _NOISE * seconds("stock") for _ in range(_ROUNDS)):
        del right["fast"]
    return {
        "path": next(iter(right), "stock in fp32"),
        "reason": "; ".join(faults),
    }


def _fault(values: torch.Tensor, reference: torch.Tensor, least_cosine: float) -> str:
    """How a path's values differ from the reference in their worst layer, or "" if they agree."""
    if values.shape != reference.shape:
        return f"gives the shape {tuple(values.shape)} in place of {tuple(reference.shape)}"
    # For rows of one length this is 1 − cosine. Unlike the cosine, it also sees a wrong scale.
    errors = (values - reference).square().sum(2) / (2 * reference.square().sum(2)).clamp(min=1e-12)
    cosine = 1 - errors.mean(1).max().item()
    return "" if cosine >= least_cosine else f"agrees with fp32 only to {cosine:.4f}"


def _sample() -> list[np.ndarray]:
    """About 4 s of synthetic speech, in clips of unlike lengths."""
    # SciPy's filters take a second to import, which only the first meeting should cost.
    from evenvoice.corpora.synthesiser import draw_voice, speak

    rng = np.random.default_rng(0)
    return [speak(draw_voice(high, rng), 0, 0, 0, rng).astype(np.float32) for high in (True, False, True)]
