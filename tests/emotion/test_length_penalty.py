"""Synthetic features that drift with a clip's length, as a real encoder's do."""

import numpy as np
import pytest
import torch

from evenvoice import register
from evenvoice.emotion.damping import damped, damped_directions
from evenvoice.emotion.data import emotion_data
from evenvoice.emotion.feeder import Feeder
from evenvoice.emotion.heads import build_head
from evenvoice.emotion.heads.base import HeadSettings
from evenvoice.emotion.pack import predict
from evenvoice.emotion.space import EmotionSpace
from evenvoice.emotion.training import EmotionTrainer
from evenvoice.extraction.copies import Repetition
from evenvoice.metrics.agreement import ccc
from toy_emotion import DEVICES, toy_clips

DRIFT = np.random.default_rng(1).normal(0, 1.5, 24).astype(np.float16)


def ccc_of_short_and_long_clips(head, device, penalty):
    clips, short = toy_clips(speakers=24)
    long = [np.tile(frames, (2, 1)) + DRIFT for frames in short]
    if head == "pooled":
        short, long = (
            [clip.mean(0, keepdims=True, dtype=np.float32) for clip in own] for own in (short, long)
        )
    copied = np.flatnonzero(clips["split"] == "train")[::4]
    data = emotion_data(clips, lambda *_: short + [long[at] for at in copied], 32, copied)
    settings = {
        "epochs": 5,
        "learning_rate": 0.01,
        "batch_size": 64,
        "averaging_epochs": 0.5,
        "input_dropout": 0.1,
    }
    space = EmotionSpace(head=head, length_penalty=penalty, precision="fp32", **settings)
    ((_, result),) = EmotionTrainer(data, device).train(space.packs({"baseline": None}, [(1,)], [0])[0])
    weights = {name: torch.tensor(weight, device=device) for name, weight in result.weights.items()}
    shape = HeadSettings(width=24, targets=3, pooled=space.is_pooled, device=device)
    network = build_head(register.head[head], shape)
    network.constants = {name: weights.pop(name) for name in list(weights) if name.startswith("input.")}
    weights = {name: weight[None] for name, weight in weights.items()}
    rated = predict(network, weights, Feeder(long, device), data.test.rows).predictions[0].cpu().numpy()
    return result.metrics["test/ccc"], ccc(data.test.labels, rated).mean()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("head", ["pooled", "gru_transformer"])
def test_a_model_rates_long_clips_as_well_as_short_ones(head, device):
    plain_short, plain_long = ccc_of_short_and_long_clips(head, device, 0)
    short, long = ccc_of_short_and_long_clips(head, device, EmotionSpace().length_penalty)
    assert plain_long < plain_short - 0.05
    assert long > short - 0.02
    assert short > plain_short - 0.02


def test_damping_shrinks_each_direction_by_how_far_it_moves():
    changes = np.random.default_rng(0).choice([-1, 1], (400, 3)) * [100, 1, 0]
    left = damped(torch.eye(3), damped_directions([changes], 32)).diag()
    assert left.tolist() == pytest.approx([0.01, 0.5**0.5, 1], abs=0.005)


def test_a_copy_repeats_its_clip_up_to_the_encoders_window_and_never_cuts_it():
    assert Repetition(2.5, 0.25).of(np.arange(4)).tolist() == [1, 2, 3, 0, 1, 2, 3, 0, 1, 2]
    assert [len(Repetition(8, 0).of(np.zeros(seconds * 16_000))) / 16_000 for seconds in (10, 40)] == [30, 40]
