import json
import logging
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import soundfile
from typer.testing import CliRunner

import tiny_checkpoints as tiny
from evenvoice import prediction
from evenvoice.bundles.format import Calibration, Shrinking
from evenvoice.cli import app
from evenvoice.clustering.pseudo_speakers import ClusterSettings
from evenvoice.corpora.audio import read_clip
from evenvoice.errors import UserError
from evenvoice.export import tracing, writing
from evenvoice.plugins import load_plugins
from random_bundles import LENGTHS, save_bundle

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
COLUMNS = ["valence_pred", "mood_prob_calm", "mood_prob_tense", "stress_pred"]
ALONE = """
import importlib.util, json, sys
sys.path.append(sys.argv[1])
import numpy, onnxruntime
assert not any(map(importlib.util.find_spec, ["torch", "evenvoice", "onnx"]))
session, waves = onnxruntime.InferenceSession(sys.argv[2]), numpy.load(sys.argv[3]).values()
print(json.dumps([session.run(None, {"waveform": wave[None]})[0].tolist() for wave in waves]))
"""


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny.save_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def bundle(encoder, tmp_path_factory):
    """It has all that the graph must do after the head: two scales, categories and shrinking."""
    folder = save_bundle(
        tmp_path_factory.mktemp("export") / "model",
        encoder,
        targets=["valence", "mood", "stress"],
        classes={"mood": ["calm", "tense"]},
        shrinking=Shrinking(scale=0.8, centre=(0.3, 0.4, 0.6, -0.2)),
        calibration=Calibration(
            shares=[0.5] * 4, by_default=False, clustering=ClusterSettings(), embeddings="given"
        ),
    )
    (folder / "README.md").write_text("Limits of use")
    return folder


@pytest.fixture(scope="module")
def exported(bundle):
    out = bundle.with_name("model.onnx")
    store = f"store.path={bundle.with_name('store')}"
    printed = CliRunner().invoke(
        app, ["export", str(bundle), "--out", str(out), store], catch_exceptions=False
    )
    assert f"{out} holds the model and its encoder" in printed.output
    return out


def test_onnx_runtime_and_numpy_alone_match_predict_on_real_clips(bundle, exported, shared, tmp_path):
    subprocess.run([sys.executable, shared / "tools/unpack-crema-d", tmp_path / "crema", "1"], check=True)
    clips = [read_clip(path) for path in sorted(tmp_path.glob("crema/AudioWAV/*.wav"))[::8]]
    long = np.concatenate([*clips[:3], np.zeros(80_000, np.float32), *clips])
    sizes = 1600, 1601, 16_001, 33_333, round(LENGTHS.longest * 16_000), 160_000, 480_000
    waves = [*clips, *(long[8000 : 8000 + size] for size in sizes), np.zeros(16_000, np.float32)]
    np.savez(tmp_path / "waves.npz", *waves)
    (libraries := tmp_path / "libraries").mkdir()
    for module in np, onnxruntime:
        for folder in Path(module.__file__).parents[1].glob(f"{module.__name__}*"):
            (libraries / folder.name).symlink_to(folder)

    command = [sys.executable, "-I", "-S", "-c", ALONE, libraries, exported, tmp_path / "waves.npz"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    found = np.array(json.loads(done.stdout))
    expected = prediction.load_model(bundle).predict(waves, 16_000, window=0)[COLUMNS].to_numpy(float)
    assert found.shape == (len(waves), 1, 4) and not done.stderr
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-4)
    assert np.isnan(expected).any(1).tolist() == [False] * (len(waves) - 1) + [True]
    assert expected[:-1].std(0).min() > 1e-3


def test_the_file_describes_itself_and_gives_no_path(exported, encoder):
    about = onnxruntime.InferenceSession(exported).get_modelmeta()
    notes = {key: json.loads(value) for key, value in about.custom_metadata_map.items()}
    del notes["evenvoice_bundle"]
    assert notes == {
        "targets": ["valence", "mood", "stress"],
        "outputs": COLUMNS,
        "scales": {"valence": [1, 7], "stress": [0, 1]},
        "classes": {"mood": ["calm", "tense"]},
        "sample_rate": 16_000,
        "window_seconds": LENGTHS.longest,
    }
    assert "leaves out calibration" in about.description and about.description.endswith("Limits of use")
    for folder in encoder.parent, Path(tracing.__file__).parent, Path(np.__file__).parents[1]:
        assert bytes(folder) not in exported.read_bytes()


def test_predict_takes_the_file_without_torch(bundle, exported, clips, tmp_path):
    audio = tmp_path / "audio"
    audio.mkdir()
    waves = [read_clip(path) for path in clips["path"][:6]]
    for name, wave in {"one": waves[0], "long": np.concatenate(waves), "silent": 0 * waves[0]}.items():
        soundfile.write(audio / f"{name}.wav", wave, 22_050)
    (audio / "broken.wav").write_text("no audio")
    script = (
        "import sys, evenvoice.prediction as p; p.predict(*sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, exported, audio, tmp_path / "ours.csv"], check=True)
    prediction.predict(bundle, audio, tmp_path / "theirs.csv")
    for suffix in ".csv", ".csv.skipped.csv":
        ours, theirs = (pd.read_csv(tmp_path / f"{name}{suffix}") for name in ("ours", "theirs"))
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-4)
        assert len(ours) == 2
    assert prediction.load_model(exported).predict(audio / "silent.wav")["valence_pred"].isna().all()


def test_predict_refuses_what_a_file_cannot_do(exported, clips, tmp_path):
    with pytest.raises(UserError, match="has no calibration"):
        prediction.predict(exported, clips.head(2), calibrate="speakers")
    with pytest.raises(UserError, match="runs its own encoder"):
        prediction.predict(exported, clips.head(2), None, ["encoder.precision=bf16"])
    with pytest.raises(UserError, match="is not from `evenvoice export`"):
        prediction.load_model(tiny.save_onnx(tmp_path / "speakers.onnx"))
    (tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:1000])
    for name in "cut.onnx", "missing.onnx":
        with pytest.raises(UserError, match="Cannot load"):
            prediction.load_model(tmp_path / name)


@pytest.mark.parametrize(
    ("save", "head"),
    [
        (partial(tiny.save_hubert, num_hidden_layers=1), "gru_transformer"),
        (partial(tiny.save_other, model_type="wav2vec2-bert", num_hidden_layers=1), "attentive"),
    ],
)
@pytest.mark.slow
def test_other_encoders_and_heads_match_predict(save, head, clips, exported, tmp_path, caplog):
    load_plugins(plugin := EXAMPLES / "attentive.py")
    calibration = Calibration(
        shares=[0.5] * 2, by_default=True, clustering=ClusterSettings(), embeddings="given"
    )
    folder = save_bundle(tmp_path / "model", save(tmp_path / "encoder"), head, calibration=calibration)
    out = shutil.copy(exported, tmp_path / "earlier.onnx")
    with caplog.at_level(logging.WARNING):
        assert prediction.export(folder, out, plugins=plugin) == out
    assert "The file leaves out calibration" in caplog.text
    expected = prediction.predict(folder, clips.head(8), calibrate="none", plugins=plugin)
    pd.testing.assert_frame_equal(prediction.predict(out, clips.head(8)), expected, atol=2e-3)


def test_a_head_that_branches_on_its_input_is_refused_with_its_line(encoder, tmp_path):
    (plugin := tmp_path / "choosy.py").write_text("""
import torch
from evenvoice import register

@register.head("choosy", pooled=True)
class Choosy(torch.nn.Linear):
    def forward(self, features):
        if features.mean() > 0:
            features = -features
        return super().forward(features)
""")
    load_plugins(plugin)
    folder = save_bundle(tmp_path / "model", encoder, "choosy")
    with pytest.raises(
        UserError, match=r"cannot trace its head 'choosy'.*choosy.py, line 8: if features.mean"
    ):
        prediction.export(folder, tmp_path / "model.onnx", plugins=plugin)


def test_a_file_that_differs_from_its_model_is_not_written(
    encoder, exported, measuring_part, tmp_path, monkeypatch
):
    monkeypatch.setattr(writing, "traced_part", lambda model: measuring_part)
    (tmp_path / "out").mkdir()
    out = shutil.copy(exported, tmp_path / "out" / "earlier.onnx")
    with pytest.raises(UserError, match="the file would give"):
        prediction.export(save_bundle(tmp_path / "model", encoder), out)
    assert list(out.parent.iterdir()) == [out] and out.read_bytes() == exported.read_bytes()


def test_a_model_that_is_too_large_is_refused_before_it_is_traced(encoder, tmp_path, monkeypatch):
    def size(layer):
        with pytest.raises(UserError, match="an ONNX file holds 2 GB"):
            prediction.export(
                save_bundle(tmp_path / str(layer), encoder, layers=[layer]), tmp_path / "m.onnx"
            )
        return sizes[-1]

    sizes, needed_bytes = [], tracing._needed_bytes
    monkeypatch.setattr(
        tracing, "_needed_bytes", lambda *given: sizes.append(needed_bytes(*given)) or sizes[-1]
    )
    monkeypatch.setattr(tracing, "MOST_WEIGHT_BYTES", 100_000)
    monkeypatch.delattr(tracing, "_Part")
    assert size(0) < size(1) < size(2)


def test_other_mistakes_are_refused_and_spare_the_users_files(bundle, tmp_path):
    with pytest.raises(UserError, match=r"ends in \.onnx"):
        prediction.export(bundle, tmp_path / "model.csv")
    with pytest.raises(UserError, match="would be overwritten"):
        prediction.export(bundle, tiny.save_onnx(tmp_path / "speakers.onnx"))
    load_plugins(plugin := EXAMPLES / "log_mel.py")
    with pytest.raises(UserError, match="its encoder 'log_mel' is a plug-in"):
        prediction.export(
            save_bundle(tmp_path / "mel", "log_mel", layers=[0]), tmp_path / "m.onnx", plugins=plugin
        )
    given = save_bundle(tmp_path / "given", "log_mel", features=80, layers=[], frame_encoder=None)
    with pytest.raises(UserError, match="reads given features"):
        prediction.export(given, tmp_path / "m.onnx")
