import numpy as np
import pytest
import torch
from torch import nn

from evenvoice.emotion import feeder
from evenvoice.emotion.feeder import Feeder
from evenvoice.emotion.heads.base import HeadSettings, _converted
from evenvoice.emotion.heads.gru_transformer import GruTransformer
from evenvoice.emotion.heads.pooled import Pooled
from toy_emotion import DEVICES


def stock_modules(weights):
    modules = nn.ModuleDict(
        {
            "projection": nn.Linear(24, 16),
            "gru": nn.GRU(16, 16),
            "layer": nn.TransformerEncoderLayer(16, 2, 16, dropout=0.0, activation="gelu"),
            "norm": nn.LayerNorm(16),
            "embedding": nn.Linear(16, 48),
            "output": nn.Linear(16, 3),
        }
    )
    modules.load_state_dict(weights)
    return modules.double()


def papers_head(device, precision="fp32"):
    return GruTransformer(HeadSettings(width=24, targets=3, pooled=False, device=device, precision=precision))


def stock_prediction(modules, clip):
    hidden = modules["norm"](modules["layer"](modules["gru"](modules["projection"](clip))[0]))
    embeddings = modules["embedding"](hidden.mean(0)).view(3, 16)
    return (embeddings * modules["output"].weight).sum(1) + modules["output"].bias


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("spread", [0.1, 0.6])
def test_the_papers_head_and_its_gradients_equal_stock_modules_on_each_clip_alone(device, spread):
    torch.manual_seed(0)
    head = papers_head(device)
    models = [
        {name: w + spread * torch.randn_like(w) for name, w in head.initial().items()} for _ in range(3)
    ]
    clips = [torch.randn(length, 24) for length in (1, 16, 17, 2, 33, 150, 64, *range(3, 14))]
    direction = torch.randn(3, len(clips), 3)
    weights = {name: torch.stack([m[name] for m in models]).to(device).requires_grad_() for name in models[0]}

    batch = Feeder([clip.numpy() for clip in clips], device).batch(np.arange(len(clips)))
    predictions = head(weights, batch, None).predictions.cpu()
    (predictions * direction).sum().backward()

    for model, initial in enumerate(models):
        modules = stock_modules(initial)
        expected = torch.stack([stock_prediction(modules, clip.double()) for clip in clips])
        (expected * direction[model]).sum().backward()
        torch.testing.assert_close(predictions[model].double(), expected, atol=1e-4, rtol=1e-4)
        for name, weight in modules.named_parameters():
            error = (weights[name].grad[model].cpu() - weight.grad).norm() / weight.grad.norm()
            assert error < 1e-3, name


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("resident_share", [0.5, 0])
def test_a_batch_holds_the_chosen_clips_end_to_end(device, resident_share, monkeypatch):
    monkeypatch.setattr(feeder, "_RESIDENT_SHARE", resident_share)
    clips = [np.full((1 + clip % 5, 2), clip, np.float16) for clip in range(300)]
    rows, offsets, _ = Feeder(clips, device).batch(np.array([299, 2, 2, 0]))
    assert offsets.tolist() == [0, 5, 8, 11, 12]
    assert rows[:12, 1].tolist() == [299] * 5 + [2] * 6 + [0]


def test_the_pooled_head_ignores_an_input_that_is_constant_in_training():
    train = [np.array([[value, 3.0]], np.float32) for value in (0, 1, 2)]
    head = Pooled(HeadSettings(width=2, targets=3, pooled=True, device=torch.device("cpu")))
    head.standardise(train)
    weights = {name: weight[None] for name, weight in head.initial().items()}
    scored = [np.array([row], np.float32) for row in ([1, 3], [1, 9], [2, 3])]
    usual, changed, other = head(
        weights, Feeder(scored, torch.device("cpu")).batch(np.arange(3)), None
    ).predictions[0]
    assert torch.allclose(usual, changed, atol=1e-6)
    assert not torch.allclose(usual, other)


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_gradients_are_close_to_fp32s(device):
    torch.manual_seed(0)
    batch = Feeder([torch.randn(length, 24).numpy() for length in (5, 70, 150)], device).batch(np.arange(3))
    initial, gradients = papers_head(device).initial(), []
    for precision in "fp32", "bf16":
        weights = {name: weight[None].to(device).requires_grad_() for name, weight in initial.items()}
        papers_head(device, precision)(weights, batch, None).predictions.square().sum().backward()
        gradients.append([weight.grad for weight in weights.values()])
    for exact, rounded in zip(*gradients, strict=True):
        assert (rounded - exact).norm() < 0.03 * exact.norm()


def test_every_finite_fp16_value_becomes_the_bf16_that_torch_gives():
    rows = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32).short().view(torch.float16)
    rows = rows[rows.isfinite()].reshape(-1, 8)[1:]
    assert torch.equal(_converted(rows, torch.bfloat16), rows.bfloat16())
