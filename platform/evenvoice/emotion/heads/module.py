"""Lets a user's plain `nn.Module` train in a pack."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from evenvoice.emotion.each_model import EachModel, seeded
from evenvoice.emotion.feeder import Batch
from evenvoice.emotion.heads.base import Head, HeadSettings, Outputs, Weights
from evenvoice.register import Method

# Keeps the module's names apart from those of the head's constants and a penalty's weights.
_PREFIX = "module."
LONGEST = "sample.longest"
"""Among a saved model's witnesses: the `longest` of its settings."""
# The sample's clips differ in scale and in length, so that a change in clipping or masking shows.
_SAMPLE_SCALES, _SAMPLE_LENGTHS, _MOST_SAMPLE_FRAMES = (0.3, 1, 1, 3, 10), (1, 1, 0.5, 0.25, 0.75), 1500


class ModuleHead(Head):
    """One instance of the module is called with each model's parameters and buffers in place of its own."""

    def __init__(self, method: Method, settings: HeadSettings) -> None:
        super().__init__(settings)
        self._name = method.name
        with seeded(settings.seed, settings.device):
            self._module = method.load()(settings.width, settings.targets, **settings.options)
            self._module.to(settings.device)
            self._require_arguments(sample := self._sample())
            self._module.eval()
            with torch.no_grad():
                self._module(*sample)  # A lazy layer makes its parameters in its first call.
        parameters, buffers = (
            dict(named(prefix=_PREFIX.rstrip(".")))
            for named in (self._module.named_parameters, self._module.named_buffers)
        )
        self._buffers = list(buffers)
        self.untrained = {name for name, one in (parameters | buffers).items() if not one.requires_grad}
        self._initial = {name: one.detach().clone() for name, one in (parameters | buffers).items()}
        if self.untrained == self._initial.keys():
            raise ValueError(f"the head {self._name} has no parameter to train")
        self._linear_calls: list[tuple[Tensor, Tensor]] = []
        for layer in self._module.modules():
            if isinstance(layer, nn.Linear):
                layer.register_forward_hook(
                    lambda _, read, made: self._linear_calls.extend((one, made) for one in read)
                )
        self._each_model = {mode: EachModel(partial(self._one_model, mode)) for mode in (True, False)}
        self.hidden = self._on_sample(self._initial)["hidden"].shape[1]

    def initial(self) -> Weights:
        return dict(self._initial)

    def __call__(self, weights: Weights, batch: Batch, masks: Sequence[Tensor] | None) -> Outputs:
        is_training, device = masks is not None, self.settings.device
        own = {name: weights[name] for name in self._initial}
        # `auto` is fp32 here, since only the module's author knows whether it tolerates less.
        with torch.autocast(device.type, torch.bfloat16, enabled=self.settings.precision == "bf16"):
            results = self._each_model[is_training](own, *self._inputs(batch))
        for name in self._buffers if is_training else ():
            weights[name].copy_(results[name].detach())
        return Outputs(results["predictions"].float(), results["hidden"].float())

    def in_training(self, weights: Weights, batch: Batch, clips: int, noise: Sequence[Tensor]) -> Outputs:
        outputs = self(weights, Batch(batch.rows, batch.offsets[: clips + 1]), ())
        if len(batch.offsets) - 1 == clips:
            return outputs
        # The pairs are rated as by a trained model: without dropout, and outside a batch norm's statistics.
        # cuDNN gives a recurrent layer no gradient in that mode.
        with torch.backends.cudnn.flags(enabled=False):
            of_pairs = self(weights, Batch(batch.rows, batch.offsets[clips:]), None)
        return Outputs(*(torch.cat(parts, dim=1) for parts in zip(outputs, of_pairs, strict=True)))

    def traceable(self, weights: Weights) -> Callable[[Tensor], Tensor]:
        state = {name.removeprefix(_PREFIX): weight for name, weight in weights.items()}
        self._module.eval()

        def of_clip(rows: Tensor) -> Tensor:
            rows = self._prepared(rows)
            mask = torch.ones(1, rows.shape[0], dtype=torch.bool)
            inputs = (rows,) if self.settings.pooled else (rows[None], mask)
            return torch.func.functional_call(self._module, state, inputs)

        return of_clip

    def witnesses(self, weights: Weights) -> Weights:
        return {
            "sample.predictions": self._on_sample(weights)["predictions"].float(),
            LONGEST: torch.tensor(self.settings.longest),
        }

    def _inputs(self, batch: Batch) -> tuple[Tensor, ...]:
        """The arguments of the module's `forward`."""
        rows = self._prepared(batch.rows[int(batch.offsets[0]) : int(batch.offsets[-1])].float())
        return (rows,) if self.settings.pooled else self._arguments(rows.split(batch.offsets.diff().tolist()))

    def _arguments(self, clips: Sequence[Tensor]) -> tuple[Tensor, ...]:
        frames = nn.utils.rnn.pad_sequence(list(clips), batch_first=True)
        if self.settings.pooled:
            return (frames[:, 0],)
        mask = torch.arange(frames.shape[1]) < torch.tensor([len(clip) for clip in clips])[:, None]
        return frames, mask.to(frames.device)

    def _one_model(self, is_training: bool, weights: Weights, *inputs: Tensor) -> Weights:
        """Its predictions, its hidden layer, and its buffers as the call leaves them."""
        # A failed call must leave the buffers as they were.
        weights = weights | {name: weights[name].clone() for name in self._buffers}
        state = {name.removeprefix(_PREFIX): weight for name, weight in weights.items()}
        self._linear_calls.clear()
        # Copies, because the module may change its input in place, and other models read it too.
        inputs = tuple(one.clone() for one in inputs)
        self._module.train(is_training)
        predictions = torch.func.functional_call(self._module, state, inputs)
        expected = len(inputs[0]), self.settings.targets
        if (found := getattr(predictions, "shape", type(predictions))) != expected:
            raise ValueError(
                f"the head {self._name} must return clips × outputs, here {expected}, not {found}"
            )
        of_clips = [call for call in self._linear_calls if call[0].shape[:-1] == expected[:1]]
        self._linear_calls.clear()
        # A layer with a unit for each target is the output, even if a gate or the like is called after it.
        of_clips.sort(key=lambda call: call[1].shape == expected)
        outputs = {"predictions": predictions, "hidden": of_clips[-1][0] if of_clips else predictions}
        return outputs | {name: state[name.removeprefix(_PREFIX)] for name in self._buffers}

    @torch.no_grad()
    def _on_sample(self, weights: Weights) -> Weights:
        with seeded(0, self.settings.device):
            return self._one_model(False, weights, *self._sample())

    def _sample(self) -> tuple[Tensor, ...]:
        """Arguments for the module's `forward` that are the same on every machine."""
        longest, width = min(self.settings.longest, _MOST_SAMPLE_FRAMES), self.settings.width
        clips = []
        for place, (scale, share) in enumerate(zip(_SAMPLE_SCALES, _SAMPLE_LENGTHS, strict=True)):
            noise = torch.arange(math.ceil(share * longest) * width).double().add(place).square().sin()
            # As in speech, the frames have much in common, and a few values are far larger than the rest.
            clips.append(scale * (noise.view(-1, width) / 2 + 2 * noise[:width] ** 9))
        return self._arguments([clip.float().to(self.settings.device) for clip in clips])

    def _require_arguments(self, arguments: tuple[Tensor, ...]) -> None:
        try:
            inspect.signature(self._module.forward).bind(*arguments)
        except TypeError as error:
            raise ValueError(
                f"the head {self._name} needs forward(frames, mask), or forward(features) if it is "
                "registered with pooled=True"
            ) from error
