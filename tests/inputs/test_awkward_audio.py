"""Awkward audio, from the manifest to the stored features."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

from evenvoice import pipeline
from evenvoice.config.space import load_space
from evenvoice.corpora.audio import SAMPLE_RATE, read_clip
from evenvoice.dataset.corpus import open_corpus
from evenvoice.errors import UserError
from m4a_files import write_m4a
from tiny_checkpoints import save_ecapa, save_hubert


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    return {"frames": save_hubert(folder / "hubert"), "speaker": save_ecapa(folder / "ecapa")}


@pytest.fixture
def speech(small_corpus):
    """Two synthetic clips with nothing above 3 kHz, so that a file at 8 kHz can hold them."""
    waves = (read_clip(small_corpus.parent / f"synthetic0{number}/000.wav") for number in (0, 1))
    return [soxr.resample(soxr.resample(wave, SAMPLE_RATE, 6000), 6000, SAMPLE_RATE) / 2 for wave in waves]


@pytest.fixture
def extract(tmp_path, encoders):
    """Gives each usable clip's features by its file's name."""

    def run(names, *overrides, store="store"):
        pd.DataFrame({"id": names, "path": names}).to_csv(tmp_path / "clips.csv", index=False)
        settings = [f"encoder.{kind}={folder}" for kind, folder in encoders.items()]
        settings += ["encoder.precision=fp32", *overrides]
        usable = pipeline.extract(tmp_path / "clips.csv", tmp_path / store, settings)["id"]
        places = [f"data.manifest={tmp_path / 'clips.csv'}", f"store.path={tmp_path / store}"]
        corpus = open_corpus(load_space("default", settings + places).corpus_settings, for_sweep=False)
        keys = corpus.clips.set_index("id")["_key"][usable]
        tables = corpus.extraction.statistics, corpus.extraction.embeddings
        return {
            name: np.hstack([table.read([key])[0].ravel() for table in tables]) for name, key in keys.items()
        }

    return run


def test_a_short_clip_has_the_same_features_alone_and_beside_a_long_one(extract, speech, tmp_path, work):
    soundfile.write(tmp_path / "short.wav", speech[0][:SAMPLE_RATE], SAMPLE_RATE)
    soundfile.write(tmp_path / "long.wav", np.resize(speech[1], 15 * SAMPLE_RATE), SAMPLE_RATE)
    together = extract(["long.wav", "short.wav"])
    assert len(work.shards) == 1
    np.testing.assert_allclose(
        extract(["short.wav"], store="alone")["short.wav"], together["short.wav"], atol=1e-4
    )


@pytest.mark.slow
def test_one_worker_and_two_give_the_same_features_in_any_order(extract, speech, tmp_path):
    names = [f"{number}.wav" for number in range(16)]
    for number, name in enumerate(names):
        soundfile.write(
            tmp_path / name, np.resize(speech[number % 2], (1 + number) * SAMPLE_RATE), SAMPLE_RATE
        )
    one, two = extract(names, "ray.cpus=1", store="one"), extract(names[::-1], "ray.cpus=2", store="two")
    assert len(list(tmp_path.glob("two/*/speaker-*/*.arrow"))) > 2
    for name in names:
        np.testing.assert_allclose(one[name], two[name], atol=1e-4)


def test_any_rate_and_codec_gives_nearly_the_clean_clips_features(extract, speech, tmp_path, work):
    saved = {
        "8000.wav": (8000, "PCM_16"),
        "24-bit.wav": (22_050, "PCM_24"),
        "float.wav": (48_000, "FLOAT"),
        "a.flac": (44_100, "PCM_16"),
        "a.mp3": (44_100, "MPEG_LAYER_III"),
        "opus.ogg": (48_000, "OPUS"),
        "a.m4a": (44_100, "aac"),
    }
    for name, (rate, codec) in saved.items():
        stereo = np.outer(soxr.resample(speech[0], SAMPLE_RATE, rate), [1.2, 0.8])
        (write_m4a if codec == "aac" else soundfile.write)(tmp_path / name, stereo, rate, codec)
    for name, wave in zip(["clean.wav", "other.wav"], speech, strict=True):
        soundfile.write(tmp_path / name, wave, SAMPLE_RATE)
    features = extract(["clean.wav", "other.wav", *saved])
    distances = {name: np.linalg.norm(found - features["clean.wav"]) for name, found in features.items()}
    assert {name for name in saved if distances[name] < 0.25 * distances["other.wav"]} == set(saved), (
        distances
    )


def test_each_bad_clip_is_listed_with_its_reason(extract, speech, tmp_path, work):
    waves = {
        "good": speech[0],
        "silent": np.zeros(8000),
        "short": speech[0][:399],
        "nan": np.r_[speech[0], np.nan],
        "cut": speech[0],
    }
    for name, wave in waves.items():
        soundfile.write(tmp_path / name, wave, SAMPLE_RATE, "FLOAT", format="WAV")
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:20_000])
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("Not found")
    reasons = {
        "cut": "truncated",
        "empty": "empty",
        "gone": "No such file",
        "nan": "NaN",
        "short": "minimum",
        "silent": "silent",
        "text": "text",
    }
    with pytest.raises(UserError, match=r"7 of 8 clips.*data\.max_bad_share"):
        extract([*reasons, "good"], "data.max_bad_share=0.8")
    features = extract([*reasons, "good"], "data.max_bad_share=0.9")
    assert list(features) == ["good"]
    assert np.isfinite(features["good"]).all()
    skipped = pd.read_csv(tmp_path / "store/v1/skipped.csv", index_col="id", keep_default_na=False)["reason"]
    assert [name for name, reason in reasons.items() if reason in skipped[name]] == list(reasons)


def test_m4a_is_extracted_once_pyav_is_installed(extract, speech, tmp_path, work, monkeypatch):
    write_m4a(tmp_path / "a.m4a", speech[0][:, None], SAMPLE_RATE)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "av", None)
        with pytest.raises(UserError, match="pip install av"):
            extract(["a.m4a"])
    assert list(extract(["a.m4a"])) == ["a.m4a"]


ENCODE = """
import re, sys, numpy as np, torch
from pathlib import Path
from evenvoice.encoders.checkpoints import locate
from evenvoice.encoders.frames import FrameEncoder
from evenvoice.encoders.speakers import SpeakerEncoder

frames = FrameEncoder(locate(sys.argv[1]), torch.device("cpu"), "fp32")
speaker = SpeakerEncoder(locate(sys.argv[2]), torch.device("cpu"), "fp32")
wave = np.random.default_rng(0).standard_normal(15 * 60 * 16_000 + 1, np.float32)
for clip in wave[: 3 * 60 * 16_000], wave:
    (encoded,) = frames.encode([clip], [1])
    assert np.isfinite(encoded.statistics).all() and np.isfinite(speaker.embed([clip])).all()
    print(len(encoded.frames), re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.slow
def test_a_15_minute_clip_takes_little_more_memory_than_a_3_minute_one(encoders):
    printed = subprocess.check_output([sys.executable, "-c", ENCODE, *encoders.values()], text=True)
    _, short_peak, frames, long_peak = map(int, printed.split())
    assert frames == pytest.approx(15 * 60 * 50, rel=0.005)
    # The wave is 58 MB. Attention over all its frames at once would take 8 GB a head.
    assert long_peak - short_peak < 250_000
