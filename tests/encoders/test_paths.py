import itertools
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch

import tiny_checkpoints as tiny
from evenvoice.encoders import paths
from evenvoice.encoders.checkpoints import locate
from evenvoice.encoders.fast import speakers, wav2vec2
from evenvoice.encoders.frames import FrameEncoder
from evenvoice.encoders.speakers import SpeakerEncoder
from evenvoice.encoders.stock.network import StockNetwork

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def hubert(tmp_path_factory):
    return locate(str(tiny.save_hubert(tmp_path_factory.mktemp("hubert"))))


def set_seconds(monkeypatch, *seconds):
    """What the rounds seem to take, for the fast path and the stock path in turn. The last pair repeats."""
    taken = itertools.chain(seconds, itertools.cycle(seconds[-2:]))
    clock = itertools.chain.from_iterable((0, one) for one in taken)
    monkeypatch.setattr(paths, "time", SimpleNamespace(thread_time=clock.__next__))


def is_fast(encoder):
    return not isinstance(encoder._network, StockNetwork)


@pytest.mark.parametrize(("seconds", "fast"), [((1, 2), True), ((2, 1), False), ((9, 2, 1, 2), True)])
def test_the_faster_path_is_used_and_one_delay_does_not_decide(hubert, monkeypatch, caplog, seconds, fast):
    set_seconds(monkeypatch, *seconds)
    assert is_fast(FrameEncoder(hubert, CPU, "fp32")) == fast
    assert not caplog.text


def test_the_answer_is_remembered_for_its_machine_and_precision(hubert, monkeypatch, cache):
    set_seconds(monkeypatch, 2, 1)
    FrameEncoder(hubert, CPU, "fp32")
    set_seconds(monkeypatch, 1, 2)
    assert not is_fast(FrameEncoder(hubert, CPU, "fp32"))
    assert is_fast(FrameEncoder(hubert, CPU, "bf16"))
    with monkeypatch.context() as patch:
        patch.setattr(paths, "describe", lambda device: "another processor")
        assert is_fast(FrameEncoder(hubert, CPU, "fp32"))
    for damaged in cache.glob("*.json"):
        damaged.write_text("{")
    assert is_fast(FrameEncoder(hubert, CPU, "fp32"))


def test_a_cache_that_cannot_be_written_costs_only_time(hubert, monkeypatch, cache):
    cache.write_text("No folder can be made here.")
    set_seconds(monkeypatch, 1, 2)
    assert is_fast(FrameEncoder(hubert, CPU, "fp32"))


@pytest.mark.parametrize(
    ("spoilt", "reason"),
    [
        (lambda features: features.roll(1, dims=2), "agrees with fp32 only to"),
        (lambda features: features * torch.nan, "agrees with fp32 only to nan"),
        (lambda features: features.unknown, "fails with AttributeError"),
    ],
)
def test_a_wrong_path_is_not_used_however_fast(hubert, monkeypatch, caplog, waves, spoilt, reason):
    convolve = wav2vec2.Wav2Vec2Network._convolve
    monkeypatch.setattr(wav2vec2.Wav2Vec2Network, "_convolve", lambda *given: spoilt(convolve(*given)))
    set_seconds(monkeypatch, 1, 2)
    chosen, stock = (
        FrameEncoder(hubert, CPU, "fp32", path).encode(waves[:1], []) for path in (None, "stock")
    )
    np.testing.assert_array_equal(chosen[0].statistics, stock[0].statistics)
    assert f"`fast` {reason}" in caplog.text


def test_a_speaker_encoder_is_checked_too_even_for_its_scale(tmp_path, monkeypatch):
    embed = speakers.FastSpeechBrain.embed
    monkeypatch.setattr(speakers.FastSpeechBrain, "embed", lambda *given: 2 * embed(*given))
    set_seconds(monkeypatch, 1, 2)
    assert not is_fast(SpeakerEncoder(locate(str(tiny.save_ecapa(tmp_path))), CPU, "fp32"))


def test_a_model_that_a_precision_spoils_runs_in_fp32(hubert, monkeypatch, caplog, waves):
    monkeypatch.setattr(paths, "LEAST_COSINE", 1 - 1e-7)
    spoilt, exact = FrameEncoder(hubert, CPU, "bf16"), FrameEncoder(hubert, CPU, "fp32", "stock")
    np.testing.assert_array_equal(*(one.encode(waves[:1], [])[0].statistics for one in (spoilt, exact)))
    assert "stock in fp32" in caplog.text
