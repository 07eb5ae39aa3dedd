"""A bundle's head, with its weights on this machine's best device."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from evenvoice.bundles.format import WAY_OUT, EmotionBundle
from evenvoice.emotion.feeder import Feeder
from evenvoice.emotion.head_options import arguments_in
from evenvoice.emotion.heads import build_head
from evenvoice.emotion.heads.base import DAMPED, HeadSettings
from evenvoice.emotion.heads.module import LONGEST
from evenvoice.emotion.pack import predict
from evenvoice.encoders.checkpoints import FrameShape
from evenvoice.encoders.lookup import Encoder, load_top_layers
from evenvoice.errors import UserError, described
from evenvoice.hardware import best_device
from evenvoice.register import Method

# Devices round differently, and a GPU's convolutions keep only 10 bits.
_ROUNDING = 0.01

log = logging.getLogger(__name__)


class Network:
    def __init__(
        self,
        folder: Path,
        bundle: EmotionBundle,
        method: Method,
        arrays: dict[str, np.ndarray],
        shape: FrameShape | None,
        may_use_gpu: bool = True,
        encoder: Encoder | None = None,
    ) -> None:
        pooled, stacked = method.traits["pooled"], method.traits["stacked"]
        self._device = best_device(stacked and not pooled) if may_use_gpu else torch.device("cpu")
        targets = bundle.described_targets
        settings = HeadSettings(
            width=len(bundle.layers) * shape.width * (2 if pooled else 1) if shape else bundle.features or 0,
            targets=len(targets.outputs),
            places=list(targets.places.values()),
            pooled=pooled,
            layers=bundle.layers,
            load_layers=partial(load_top_layers, encoder) if encoder else None,
            longest=int(arrays.get(LONGEST, 1)),
            device=self._device,
            precision=bundle.head_precision,
            seed=int(bundle.params["seed"]),
            options=arguments_in(bundle.params),
        )
        way_out = WAY_OUT if method.is_built_in else f"Give the version of {method.origin} that trained it."
        try:
            self._head = head = build_head(method, settings)
        except Exception as error:
            raise UserError(f"The head of {folder} cannot be built: {described(error)}. {way_out}") from error
        if DAMPED in arrays:
            head.constants[DAMPED] = torch.empty(len(arrays[DAMPED]), settings.width)
        with torch.random.fork_rng(devices=[]):
            initial = head.initial()
        expected = initial | head.constants | head.witnesses(initial)
        # The kernels trust these shapes.
        fits = {name: array.shape for name, array in arrays.items()} == {
            name: weight.shape for name, weight in expected.items()
        }
        if not fits or (shape and max(bundle.layers) > shape.depth):
            raise UserError(f"The weights in {folder} do not fit its head, layers and targets. {way_out}")
        saved = {
            name: torch.tensor(arrays[name]).to(self._device, one.dtype) for name, one in expected.items()
        }
        head.constants = {name: saved[name] for name in head.constants}
        weights = {name: saved[name] for name in initial}
        if bundle.head_version not in (None, method.version):
            witnesses = head.witnesses(weights).items()
            if not all(
                one.cpu().allclose(saved[name].cpu(), _ROUNDING, _ROUNDING, True) for name, one in witnesses
            ):
                raise UserError(
                    f"The head {bundle.head} no longer computes what it did for {folder}. {way_out}"
                )
            log.warning(
                "The plug-in %s has changed since it trained %s. On a sample, its outputs are the same.",
                *(method.origin, bundle.name),
            )
        self._weights = {name: weight[None] for name, weight in weights.items()}

    def __call__(self, clips: Sequence[np.ndarray], frames: Sequence[np.ndarray] = ()) -> np.ndarray:
        """From stored features to clips × outputs: ratings in [-1, 1], and probabilities."""
        outputs = predict(
            self._head, self._weights, Feeder(clips, self._device, frames), np.arange(len(clips))
        )
        return outputs.predictions[0].cpu().numpy()

    def traceable(self) -> Callable[..., torch.Tensor]:
        """The same for one clip, in operations that an export can follow."""
        of_clip = self._head.traceable({name: weight[0] for name, weight in self._weights.items()})
        return lambda *inputs: self._head.with_probabilities(of_clip(*inputs)).clamp(-1, 1)
