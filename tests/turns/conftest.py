"""Talks between bands of noise. The tiny speaker encoder tells those apart, and a stand-in detects them."""

import numpy as np
import pytest
import soundfile
from scipy import signal

from evenvoice.corpora import speech

RATE = 16_000
BANDS = {"ann": (200, 700), "bo": (1200, 2200), "cy": (3500, 6000)}


def say(lines, seconds, seed=0):
    """`lines` has a speaker, a start and an end each."""
    random = np.random.default_rng(seed)
    wave = random.normal(0, 1e-3, round(seconds * RATE))
    for speaker, start, end in lines:
        first, size = round(start * RATE), round((end - start) * RATE)
        band = signal.butter(8, BANDS[speaker], "bandpass", fs=RATE, output="sos")
        voice = signal.sosfilt(band, random.normal(0, 1, size))
        wave[first : first + size] += voice / voice.std() * (0.1 + 0.08 * np.sin(np.arange(size) / 500))
    return wave


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def loudness_is_speech(monkeypatch):
    class Detector:
        def run(self, names, inputs):
            return (inputs["input"].std(axis=1) > 0.005).astype(np.float32), inputs["h"], inputs["c"]

    monkeypatch.setattr(speech, "_detector", Detector)
    monkeypatch.setattr(speech, "_gains", np.ones_like)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    from tiny_checkpoints import save_onnx

    return str(save_onnx(tmp_path_factory.mktemp("speakers") / "tiny.onnx"))


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    from random_bundles import save_bundle
    from tiny_checkpoints import save_hubert

    folder = tmp_path_factory.mktemp("turns")
    return save_bundle(folder / "model", save_hubert(folder / "hubert"))


@pytest.fixture(scope="session")
def lines():
    speakers = ["ann", "bo", "ann", "cy", "bo", "ann", "bo", "cy", "ann", "cy", "bo", "ann"]
    return [(speaker, 1 + 2.5 * at, 2.75 + 2.5 * at) for at, speaker in enumerate(speakers)]


@pytest.fixture(scope="session")
def call(lines, tmp_path_factory):
    soundfile.write(path := tmp_path_factory.mktemp("call") / "my call.wav", say(lines, 33), RATE)
    return path
