"""Users' heads, losses and penalties in the one training loop."""

import numpy as np
import pytest
import torch
from torch import nn

from evenvoice import register
from evenvoice.emotion.checkpoint import Checkpoint
from evenvoice.emotion.data import emotion_data
from evenvoice.emotion.feeder import Feeder
from evenvoice.emotion.heads import build_head
from evenvoice.emotion.heads.base import HeadSettings
from evenvoice.emotion.losses import ccc_loss
from evenvoice.emotion.pack import Pack
from evenvoice.emotion.sampler import Sampler
from evenvoice.emotion.shared_linear import FasterLinears
from evenvoice.emotion.space import EmotionSpace
from evenvoice.emotion.training import EmotionTrainer
from evenvoice.emotion.variants import VARIANTS
from toy_emotion import DEVICES, toy_clips, toy_data

CPU = torch.device("cpu")


class Normed(nn.Module):
    """Has each kind of state: running means, a count, a frozen weight, a scalar and an infinite buffer."""

    def __init__(self, width, outputs, dropout=0.2):
        super().__init__()
        layers = nn.Linear(width, 16, bias=False), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(dropout)
        self.layers = nn.Sequential(*layers, nn.Linear(16, outputs))
        self.frozen, self.gain = nn.Parameter(torch.rand(()), False), nn.Parameter(torch.ones(()))
        self.register_buffer("floor", torch.tensor(-torch.inf))

    def forward(self, features):
        return self.gain * self.layers(features.mul_(self.frozen + 1)).maximum(self.floor)


class Recurrent(nn.Module):
    """vmap has no rule for a GRU."""

    def __init__(self, width, outputs):
        super().__init__()
        self.dropout, self.gru = nn.Dropout(0.1), nn.GRU(width, 8, batch_first=True)
        self.output = nn.Linear(8, outputs)

    def forward(self, frames, mask):
        states = self.gru(self.dropout(frames))[0] * mask[..., None]
        return self.output(states.sum(1) / mask.sum(1, keepdim=True))


class Attending(nn.Module):
    def __init__(self, width, outputs):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(width, 2, 16, batch_first=True)
        self.output = nn.Linear(width, outputs)

    def forward(self, frames, mask):
        rated = self.output(self.layer(frames, src_key_padding_mask=~mask)) * mask[..., None]
        return rated.sum(1) / mask.sum(1, keepdim=True)


@pytest.fixture(autouse=True)
def methods(monkeypatch):
    for registry in register.REGISTRIES.values():
        registry.built_in()
        monkeypatch.setattr(registry, "methods", dict(registry.methods))
    register.head("normed", pooled=True)(Normed)
    register.head("recurrent")(Recurrent)
    register.head("attending")(Attending)
    register.loss("mse")(nn.functional.mse_loss)


def pack(head, variant="fair_speaker", **settings):
    usual = {"learning_rate": 0.01, "epochs": 4, "min_epoch_steps": 1, "batch_size": 64, "lambdas": [0.1, 2]}
    space = EmotionSpace(head=head, **usual | {"averaging_epochs": 0.5, "precision": "fp32"} | settings)
    return space.packs({variant: None if variant == "baseline" else "speaker"}, [(1,)], [0])[0]


def train(trials, data, device=CPU, **more):
    return {trial.lambda_: result for trial, result in EmotionTrainer(data, device).train(trials, **more)}


def with_copies(pooled):
    clips, frames = toy_clips()
    copied = np.flatnonzero(clips["split"] == "train")[::4]
    frames += [np.tile(frames[at], (2, 1)) + np.float16(1) for at in copied]
    rows = [clip.mean(0, keepdims=True, dtype=np.float32) for clip in frames] if pooled else frames
    return emotion_data(clips, lambda *_: rows, 32, copied)


@pytest.mark.parametrize("device", DEVICES)
def test_a_pack_trains_a_module_as_a_stock_loop_does(device):
    data = toy_data(*toy_clips())
    (trial,) = pack("normed", "baseline", dropout=0, averaging_epochs=0)
    rows = data.read_features((1,), True)
    settings = HeadSettings(width=24, targets=3, pooled=True, device=device, options={"dropout": 0})
    head, sampler = build_head(register.head["normed"], settings), Sampler(trial, len(data.train.rows), None)
    head.standardise(rows)
    ours = Pack([trial, trial], head, Feeder(rows, device), sampler)

    torch.manual_seed(0)
    module, features = Normed(24, 3, 0), torch.tensor(np.concatenate(rows))
    features = (features - features.mean(0)) / features.std(0, correction=0)
    optimiser = torch.optim.AdamW(module.parameters(), lr=0.01)
    for epoch in range(3):
        ours.train_epoch(data.train, epoch)
        for batch in sampler.batches(epoch):
            optimiser.zero_grad()
            labels = torch.tensor(data.train.labels[batch]).float()
            ccc_loss(module(features[data.train.rows[batch]])[None], labels).mean().backward()
            optimiser.step()
    for name, expected in module.state_dict().items():
        torch.testing.assert_close(ours.weights[f"module.{name}"][1].cpu(), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("head", ["normed", "recurrent", "attending"])
def test_a_module_learns_the_same_in_a_pack_alone_and_after_a_stop(head, device, tmp_path):
    data, trials, state = with_copies(head == "normed"), pack(head), torch.get_rng_state()
    together = train(trials, data, device)
    assert torch.equal(state, torch.get_rng_state())
    assert together[0.1].metrics["valid/ccc"] > 0.1

    def stop(epoch, histories):
        if epoch == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(
            trials, data, device, on_epoch=stop, checkpoint=(checkpoint := Checkpoint(tmp_path / "pack", 0))
        )
    for other in train(trials[1:], data, device), train(trials, data, device, checkpoint=checkpoint):
        for name, curve in together[2].curves.items():
            assert other[2].curves[name] == pytest.approx(curve, abs=1e-3 if device == CPU else 1e-2)


@pytest.mark.parametrize("head", ["normed", "attending"])
@pytest.mark.parametrize("variant", [name for name, one in VARIANTS.items() if one.penalty])
def test_every_penalty_acts_on_a_module(head, variant):
    results = train(pack(head, variant, epochs=2, precision="bf16"), toy_data(*toy_clips()))
    weak, strong = (result.curves["valid/ccc"] for result in results.values())
    assert weak[0] == pytest.approx(strong[0], abs=1e-3) and weak[1] != strong[1]
    assert results[2].predictions["hidden"].shape[1] == (16 if head == "normed" else 3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lacks_labels", [False, True])
def test_a_users_loss_and_penalty_see_only_labelled_clips_in_real_groups(lacks_labels, device):
    @register.penalty("variance")
    def variance(predictions, labels, groups):
        assert not labels.isnan().any() and groups.bincount().all()
        return 10 * torch.stack([predictions[groups == one].mean(0) for one in groups.unique()]).var(0).mean()

    clips, frames = toy_clips()
    clips.loc[::7, "valence"] = np.nan if lacks_labels else clips["valence"][::7]
    trials = pack("pooled", "variance", loss="mse", lambdas=[0.01, 4], epochs=12)
    weak, strong = (one.curves for one in train(trials, toy_data(clips, frames, 8), device).values())
    assert weak["valid/ccc"][-1] > 0.4
    assert strong["valid/discrimination_speaker"][-1] < 0.7 * weak["valid/discrimination_speaker"][-1]


def test_the_length_penalty_weighs_the_same_beside_a_loss_of_any_scale():
    register.loss("tiny")(lambda predictions, labels: 1e-3 * nn.functional.mse_loss(predictions, labels))
    usual, tiny = (
        train(pack("pooled", "baseline", loss=one), with_copies(True))[0] for one in ("mse", "tiny")
    )
    assert tiny.curves["valid/ccc"] == pytest.approx(usual.curves["valid/ccc"], abs=0.01)


def test_a_lazy_module_that_draws_from_numpy_repeats_its_result():
    @register.head("lazy", pooled=True)
    class Lazy(nn.Sequential):
        def __init__(self, width, outputs):
            super().__init__(nn.LazyLinear(7), nn.Linear(7, outputs), nn.Linear(width, 1))

        def forward(self, features):
            noisy = features + self.training * np.random.normal()  # noqa: NPY002
            return self[1](self[0](noisy)) * self[2](features).sigmoid()

    first, second = (train(pack("lazy"), toy_data(*toy_clips()))[2] for _ in range(2))
    assert first.curves == second.curves and first.predictions["hidden"].shape[1] == 7


@pytest.mark.parametrize("shape", [(5,), (4, 5), (2, 4, 5)])
@pytest.mark.parametrize("axes", [(None, 0, 0), (0, 0, None), (0, None, 0), (None, None, 0)])
def test_the_faster_linear_layer_has_the_values_and_gradients_of_torchs(shape, axes):
    parts = [
        torch.randn(own if axis is None else (3, *own), dtype=torch.float64, requires_grad=axis == 0)
        for own, axis in zip([shape, (900, 5), (900,)], axes, strict=True)
    ]

    def faster(*arguments):
        with FasterLinears():
            return nn.functional.linear(*arguments)

    results = [torch.vmap(linear, axes)(*parts) for linear in (faster, nn.functional.linear)]
    trained = [part for part in parts if part.requires_grad]
    torch.testing.assert_close(*([one, *torch.autograd.grad(one.sin().sum(), trained)] for one in results))


def test_a_head_or_loss_of_the_wrong_shape_is_refused():
    register.head("narrow", pooled=True)(lambda width, outputs: nn.Linear(width, 1))
    register.loss("each")(lambda predictions, labels: (predictions - labels).abs())
    with pytest.raises(ValueError, match=r"narrow must return clips × outputs, here \(5, 3\)"):
        train(pack("narrow"), toy_data(*toy_clips()))
    register.head("unpooled")(Normed)
    register.penalty("numbers")(lambda predictions, *_: torch.tensor(predictions.std().item()))
    with pytest.raises(ValueError, match="pooled=True"):
        train(pack("unpooled"), toy_data(*toy_clips()))
    with pytest.raises(ValueError, match="numbers has no gradient"):
        train(pack("pooled", "numbers"), toy_data(*toy_clips()))
    with pytest.raises(ValueError, match=r"each must return a tensor with one number, not the shape"):
        train(pack("pooled", loss="each"), toy_data(*toy_clips()))
