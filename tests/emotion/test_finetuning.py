"""The heads that read frames beside the pooled statistics: `finetuned` and `layer_attention`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import tiny_checkpoints as tiny
from evenvoice import register
from evenvoice.config.space import load_space
from evenvoice.emotion.checkpoint import Checkpoint
from evenvoice.emotion.feeder import Batch
from evenvoice.emotion.heads import build_head, frame_parts
from evenvoice.emotion.heads.base import HeadSettings
from evenvoice.emotion.space import EmotionSpace
from evenvoice.emotion.training import EmotionTrainer
from evenvoice.emotion.variants import VARIANTS, variant_named
from evenvoice.encoders.checkpoints import locate
from evenvoice.encoders.frames import FrameEncoder
from evenvoice.encoders.lookup import load_top_layers
from evenvoice.errors import UserError
from toy_emotion import DEVICES, toy_clips, toy_data

pytestmark = pytest.mark.filterwarnings("ignore:Support for mismatched key_padding_mask")

CPU, LAYERS = torch.device("cpu"), (0, 1, 2)
ENCODERS = {
    "whisper": tiny.save_whisper,
    "hubert": tiny.save_hubert,
    "wav2vec2-large": partial(tiny.save_wav2vec2, **tiny.LARGE_LAYOUT),
    "wavlm": partial(tiny.save_wavlm, num_buckets=16, max_bucket_distance=20),
    "wavlm-large": partial(tiny.save_wavlm, **tiny.LARGE_LAYOUT),
}
HEADS = [("finetuned", {"rank": 0}), ("finetuned", {"rank": 4}), ("layer_attention", {"units": 8})]


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    return {name: locate(str(save(tmp_path_factory.mktemp(name)))) for name, save in ENCODERS.items()}


def head_on(encoder, name="finetuned", device=CPU, **options):
    settings = HeadSettings(
        width=2 * tiny.WIDTH * len(LAYERS),
        targets=3,
        pooled=True,
        device=device,
        precision="fp32",
        layers=LAYERS,
        load_layers=partial(load_top_layers, encoder),
        options=options,
    )
    head = build_head(register.head[name], settings)
    head.standardise(np.random.default_rng(0).uniform(0, 2, (8, 1, settings.width)))
    return head


def encoded(encoder, seconds):
    waves = [
        np.random.default_rng(0).normal(0, 0.1, round(16000 * own)).astype(np.float32) for own in seconds
    ]
    return FrameEncoder(encoder, CPU, "fp32", "stock").encode(waves, LAYERS)


def batch_of(clips, layers, device=CPU):
    rows = torch.tensor(np.stack([clip.statistics.ravel() for clip in clips]), device=device)
    frames = [clip.frames[:, layers[0] * tiny.WIDTH : (layers[-1] + 1) * tiny.WIDTH] for clip in clips]
    return Batch(rows, torch.arange(len(clips) + 1), frames)


def stacked(weights, noise=0.0, device=CPU):
    random = torch.Generator().manual_seed(0)
    return {
        name: (weight + noise * torch.randn(weight.shape, generator=random))[None].to(device).requires_grad_()
        for name, weight in weights.items()
    }


def no_dropout(head, batch):
    return [torch.ones(len(batch.rows), own.width, device=batch.rows.device) for own in head.dropouts]


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize(("tuned", "rank"), [(1, 4), (2, 0)])
def test_untrained_layers_give_the_frozen_encoders_frames_padded_or_not(encoders, name, tuned, rank):
    head = head_on(encoders[name], tuned_layers=tuned, rank=rank)
    weights = head.initial()
    clips = [
        torch.tensor(clip.frames).float().split(tiny.WIDTH, 1) for clip in encoded(encoders[name], [1, 0.3])
    ]
    for chosen in clips, clips[1:]:
        frames = torch.nn.utils.rnn.pad_sequence([own[-tuned - 1] for own in chosen], True, padding_value=9)
        mask = torch.arange(frames.shape[1]) < torch.tensor([len(own[0]) for own in chosen])[:, None]
        for layer, state in enumerate(head.states(weights, frames, mask), -tuned):
            # The store's frames are float16.
            torch.testing.assert_close(
                state[mask], torch.cat([own[layer] for own in chosen]), atol=0.01, rtol=0.01
            )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("step", [1, 3])
def test_tuning_starts_from_the_frozen_model_also_for_a_clip_in_windows(encoders, step, device):
    head = head_on(encoders["whisper"], device=device, rank=0, frame_step=step)
    batch = batch_of(encoded(encoders["whisper"], [0.1, 32, 1, 1.1]), [1], device)
    weights = stacked(head.initial(), device=device)
    tuned, frozen = (head(weights, batch, masks).predictions for masks in (no_dropout(head, batch), None))
    torch.testing.assert_close(tuned, frozen, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["whisper", "wavlm"])
def test_every_adapter_has_an_effect(encoders, name):
    head = head_on(encoders[name], rank=2)
    weights = stacked(head.initial(), noise=0.1)
    head(weights, batch_of(encoded(encoders[name], [1]), [1]), None).predictions.sum().backward()
    assert sum("lora_B" in name for name in weights) == {"whisper": 6, "wavlm": 2}[name]
    assert all(weight.grad.any() for weight in weights.values())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "options"), HEADS)
def test_a_batch_in_parts_keeps_no_activations_and_has_the_same_gradients(
    encoders, name, options, device, monkeypatch
):
    head = head_on(encoders["hubert"], name, device, frame_step=1, **options)
    clips = encoded(encoders["hubert"], [4, 3.9, 0.1, 3.5, 8])
    batch = batch_of(clips, [1] if name == "finetuned" else LAYERS, device)

    def step():
        weights, kept = stacked(initial, 0.05, device), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda one: kept.append(one.numel()) or one, lambda one: one
        ):
            predictions = head(weights, batch, no_dropout(head, batch)).predictions
        gradients = torch.autograd.grad(predictions.square().sum(), list(weights.values()), allow_unused=True)
        return (predictions, gradients), sum(kept)

    initial = head.initial()
    whole, kept_whole = step()
    monkeypatch.setattr(frame_parts, "MOST_BYTES", 1)
    parts, kept_parts = step()
    torch.testing.assert_close(parts, whole, atol=1e-4, rtol=1e-3)
    assert kept_parts < kept_whole / 4


@pytest.fixture(scope="module")
def data(encoders):
    """Synthetic frames whose mean follows the labels, with the tiny Whisper's layers above them."""
    clips, _ = toy_clips(clips_each=16)
    clips["cluster"] = clips["speaker"]
    random, labels = np.random.default_rng(0), clips[["valence", "arousal", "dominance"]].to_numpy()
    frames = random.normal(size=(len(clips), 12, tiny.WIDTH))
    frames[..., 3:6] += 2 * labels[:, None]
    frames = torch.tensor(frames).half().float()
    top = load_top_layers(encoders["whisper"], 0, 2)
    layers = torch.stack([frames, *top(frames, torch.ones(frames.shape[:2], dtype=torch.bool))], dim=2)

    def read(chosen, pooled):
        own = layers[:, :, list(chosen)]
        if pooled:
            return list(torch.stack([own.mean(1), own.std(1, correction=0)], 2).flatten(1)[:, None].numpy())
        return list(own.flatten(2).half().numpy())

    load_layers = partial(load_top_layers, encoders["whisper"])
    return replace(toy_data(clips, [], 8), read_features=read, load_layers=load_layers)


def pack(head, options, variant="fair_speaker", groups="speaker", **changes):
    settings = {
        "epochs": 3,
        "batch_size": 32,
        "min_epoch_steps": 1,
        "lambdas": [0.1, 1],
        "learning_rate": 0.01,
    }
    space = EmotionSpace(head=head, head_options=options, precision="fp32", **settings | changes)
    return space.packs({variant: groups}, [LAYERS], [0])[0]


def train(data, trials, device=CPU, **arguments):
    return [result for _, result in EmotionTrainer(data, device).train(trials, **arguments)]


def test_the_frozen_epochs_are_the_pooled_heads_and_then_the_encoder_learns(data):
    ((pooled,), (tuned,)) = (
        train(data, pack(head, options, "baseline", None, epochs=5))
        for head, options in [("pooled", {}), ("finetuned", {"frozen_epochs": 2})]
    )
    assert tuned.curves["train/loss"][:2] == pooled.curves["train/loss"][:2]
    assert tuned.curves["train/loss"][2] != pooled.curves["train/loss"][2]
    assert all(weight.any() for name, weight in tuned.weights.items() if name.startswith("encoder."))
    assert tuned.metrics["test/ccc"] > 0.3


@pytest.mark.parametrize(("head", "options"), HEADS[::2])
def test_every_variant_trains(data, head, options):
    trainer = EmotionTrainer(data, CPU)
    for variant in (name for name in VARIANTS if not variant_named(name).is_adjustment):
        trials = pack(head, options, variant, data.groups_for(variant), epochs=2, lambdas=0.1)
        ((_, result),) = trainer.train(trials)
        assert result.metrics["valid/ccc"] > 0, variant


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("head", "options"), HEADS)
@pytest.mark.parametrize("stop", [1, 2])
def test_a_model_resumes_alone_as_in_its_unbroken_pack(data, head, options, stop, device, tmp_path):
    def interrupt(epoch, _):
        if epoch > stop:
            raise KeyboardInterrupt

    trials, checkpoint = pack(head, options | {"frame_step": 2}), Checkpoint(tmp_path / "pack", 0)
    with pytest.raises(KeyboardInterrupt):
        train(data, trials, device, on_epoch=interrupt, checkpoint=checkpoint)
    (resumed,), (_, unbroken) = (
        train(data, trials[1:], device, checkpoint=checkpoint),
        train(data, trials, device),
    )
    np.testing.assert_allclose(resumed.curves["train/loss"], unbroken.curves["train/loss"], atol=1e-4)
    np.testing.assert_allclose(resumed.predictions["test"], unbroken.predictions["test"], atol=1e-3)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("head_options.ranks=4", "no option ranks, only: .*rank"),
        ("head_options.rank=[4, -1]", "head_options.rank: .*given: -1"),
        ("head_options.tuned_layers=0", "head_options.tuned_layers"),
        ("head_options.frozen_epochs=25", "no layer tuned"),
        ("head_options.tuned_layers={randint: [1, 4]}", "a list and no distribution"),
    ],
)
def test_wrong_options_are_refused(setting, message):
    with pytest.raises(UserError, match=message):
        load_space("default", ["data.manifest=clips.csv", "emotion.head=finetuned", f"emotion.{setting}"])
