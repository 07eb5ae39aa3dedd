"""The pooled head on an encoder whose top layers train too."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evenvoice.emotion.feeder import Batch
from evenvoice.emotion.head_options import FinetunedOptions
from evenvoice.emotion.heads.base import HeadSettings, Outputs, Weights
from evenvoice.emotion.heads.frame_parts import deviation, in_parts, moments, thinned
from evenvoice.emotion.heads.pooled import Pooled

_PREFIX = "encoder."
# The frames of 30 s. A longer clip was encoded in windows of equal length, which do not attend to each other.
_WINDOW = 1500


class Finetuned(Pooled):
    """The statistics of the tuned layers are computed from the frames beneath them. The others are stored.

    A weight of the encoder is its pretrained value plus `rate_share` times the weight that the pack trains.
    Adam's steps do not depend on a gradient's size, so this scales the learning rate. It also makes weight
    decay pull towards the pretrained encoder.
    """

    def __init__(self, settings: HeadSettings) -> None:
        super().__init__(settings)
        assert settings.load_layers
        self._options = options = FinetunedOptions(**settings.options)
        self.frozen_epochs = options.frozen_epochs
        (beneath,) = options.frame_layers(settings.layers)
        self._depth, self._width = settings.layers[-1] - beneath, settings.width // len(settings.layers) // 2
        self._read = [layer - beneath - 1 for layer in settings.layers if layer > beneath]
        self._module = settings.load_layers(beneath, settings.layers[-1])
        if options.rank:
            _add_adapters(self._module, options.rank)
        self._module.to(settings.device).eval().requires_grad_(False)
        self._start = {
            name: weight
            for name, weight in self._module.named_parameters()
            if not options.rank or ".lora_" in name
        }

    def initial(self) -> Weights:
        weights = super().initial()
        for name, start in self._start.items():
            weights[_PREFIX + name] = own = torch.zeros(start.shape)
            if _is_drawn(name):
                nn.init.kaiming_uniform_(own, a=math.sqrt(5)).div_(self._options.rate_share)
        return weights

    def __call__(self, weights: Weights, batch: Batch, masks: Sequence[Tensor] | None) -> Outputs:
        is_tuned = bool(batch.frames) if masks is not None else self._has_changed(weights)
        if not is_tuned:
            return super().__call__(weights, batch, masks)
        step = 1 if masks is None else self._options.frame_step
        by_clip = [np.array_split(clip, math.ceil(len(clip) / _WINDOW)) for clip in batch.frames]
        windows = thinned([window for own in by_clip for window in own], step)
        owners = np.repeat(np.arange(len(by_clip)), list(map(len, by_clip)))
        models = [dict(zip(weights, own, strict=True)) for own in zip(*weights.values(), strict=True)]
        offset: Tensor | float = 0
        if step > 1:
            # Thinning moves the statistics too. The frozen layers show by how much, and that is taken back.
            with torch.no_grad():
                frozen = self._statistics({}, windows, owners, step, 1)
            offset = batch.rows[:, -frozen.shape[1] :] - frozen
        outputs = [
            self._rated(
                own, batch.rows, self._statistics(own, windows, owners, step, len(models)) + offset, masks
            )
            for own in models
        ]
        return Outputs(*map(torch.cat, zip(*outputs, strict=True)))

    def traceable(self, weights: Weights) -> Callable[..., Tensor]:
        def of_clip(rows: Tensor, frames: Tensor) -> Tensor:
            mask = torch.ones(1, frames.shape[0], dtype=torch.bool)
            mean, variance = self._moments(weights, frames[None], mask, 1).unbind(2)
            return self._rated(weights, rows, _as_stored(mean, variance), None).predictions[0]

        return of_clip

    def states(self, weights: Weights, frames: Tensor, mask: Tensor, step: int = 1) -> list[Tensor]:
        """Each tuned layer's frames under one model's weights, or without weights the frozen ones."""
        state = {
            name: torch.add(start, weights[_PREFIX + name], alpha=self._options.rate_share)
            for name, start in (self._start if weights else {}).items()
        }
        # `auto` is fp32, since the attention scores of some encoders' top layers are too large for bf16.
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=self.settings.precision == "bf16"):
            return torch.func.functional_call(self._module, state, (frames, mask, step))

    def _has_changed(self, weights: Weights) -> bool:
        return any(weights[_PREFIX + name].any() for name in self._start if not _is_drawn(name))

    def _rated(
        self, weights: Weights, rows: Tensor, tuned: Tensor, masks: Sequence[Tensor] | None
    ) -> Outputs:
        """One model's outputs, with the tuned layers' statistics in the place of their stored ones."""
        rows = torch.cat([rows[:, : -tuned.shape[1]], tuned], dim=1)
        stacked = {name: weight[None] for name, weight in weights.items() if not name.startswith(_PREFIX)}
        return super().__call__(stacked, Batch(rows, torch.arange(rows.shape[0] + 1)), masks)

    def _statistics(
        self, weights: Weights, windows: list[np.ndarray], owners: np.ndarray, step: int, models: int
    ) -> Tensor:
        """A row for each clip. `owners` gives each window's clip."""
        device = self.settings.device
        means, variances = in_parts(
            lambda frames, mask, _: self._moments(weights, frames, mask, step),
            windows,
            self._activation_bytes,
            device,
            models,
        ).unbind(2)
        lengths = (owners == np.unique(owners)[:, None]) * list(map(len, windows))
        shares = torch.tensor(lengths / lengths.sum(1, keepdims=True), dtype=torch.float32, device=device)
        mean = torch.tensordot(shares, means, 1)
        return _as_stored(mean, torch.tensordot(shares, variances + (means - mean[owners]).square(), 1))

    def _moments(self, weights: Weights, frames: Tensor, mask: Tensor, step: int) -> Tensor:
        """Clips × layers that the head reads × (mean, variance) × width."""
        states, shares = (
            self.states(weights, frames, mask, step),
            (mask / mask.sum(1, keepdim=True))[..., None],
        )
        return torch.stack([torch.stack(moments(states[at].float(), shares), 1) for at in self._read], 1)

    def _activation_bytes(self, frames: int) -> int:
        """A layer keeps about 20 widths for each frame, and WavLM's also its attention weights."""
        return 4 * self._depth * frames * self._width * (20 + frames // 32)


def _as_stored(mean: Tensor, variance: Tensor) -> Tensor:
    return torch.stack([mean, deviation(variance)], dim=2).flatten(1)


def _is_drawn(name: str) -> bool:
    """An adapter's first factor starts at random, and has no effect while its second is 0."""
    return ".lora_A." in name


def _add_adapters(module: Any, rank: int) -> None:
    # It takes seconds to import, and tuning whole layers does without it.
    import peft

    with torch.random.fork_rng(devices=[]):
        config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=module.adaptable)
        peft.inject_adapter_in_model(config, module)
    # Their whole value is then among a model's weights, and does not depend on what peft drew.
    for name, weight in module.named_parameters():
        if _is_drawn(name):
            nn.init.zeros_(weight)
