"""A user's own encoders, from a sweep to predictions and embeddings."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from evenvoice import pipeline, prediction, register
from evenvoice.encoders.plugin_runner import PluginRunner
from evenvoice.errors import UserError
from evenvoice.plugins import load_plugins

EXAMPLE = Path(__file__).parents[2] / "examples/log_mel.py"
VOICE = """
import torch
from evenvoice import register

@register.encoder("spectrum", width=33)
class Spectrum(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.device, self.dropout = device, torch.nn.Dropout(0.5)

    def forward(self, wave):
        frames = torch.tensor(wave, device=self.device).unfold(0, 64, 64)
        return self.dropout(torch.fft.rfft(frames).abs().mean(0).log())
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shutil.copy(EXAMPLE, "log_mel.py")
    Path("voice.py").write_text(VOICE)
    yield
    load_plugins([])


def own_encoder(result, traits="width=2"):
    Path("own.py").write_text(
        "import numpy as np\nfrom evenvoice import register\n"
        f"@register.encoder('own', {traits})\ndef own(wave):\n    return {result}\n"
    )


def extract(manifest, *overrides):
    settings = ["ray=none", "encoder.frames=none", "encoder.speaker=none", "emotion.length_penalty=0"]
    return pipeline.extract(manifest, "store", [*settings, *overrides])


@pytest.mark.parametrize("ray", ["ray=none", pytest.param("ray.gpus=0", marks=pytest.mark.slow)])
def test_own_encoders_go_from_a_sweep_to_predictions(ray, small_corpus, clips):
    both = "plugins=[log_mel.py, voice.py]"
    settings = [f"data.manifest={small_corpus}", "encoder.frames=log_mel", "encoder.speaker=spectrum"]
    small = ["emotion.variants=[baseline, calibrated]", "emotion.epochs=2", "emotion.min_group_clips=4"]
    small += ["clustering.min_cluster_size=4", "seeds=0", "codes=none", "encoder.precision=fp32"]
    trials = pipeline.run("default", "run", [ray, both, *settings, *small])
    assert set(trials["encoder"]) == {"log_mel"}
    bundle, test = "run/models/baseline-seed0", clips.query("split == 'test'")
    assert "`log_mel` of the plug-in `log_mel`" in Path(bundle, "README.md").read_text()

    model = prediction.load_model(bundle, ["plugins=log_mel.py"])
    with pytest.raises(UserError, match="needs the encoder 'log_mel', whose plug-in is not loaded"):
        prediction.load_model(bundle)
    # The model that is loaded keeps its plug-in, though that call named none.
    swept = pd.read_csv("run/predictions/baseline-seed0.csv").set_index("id").loc[test["id"]]
    rated = model.predict(list(test["path"]), window=0)
    assert np.median(np.abs(rated["valence_pred"].to_numpy() - swept["valence_pred"].to_numpy())) < 1e-3
    with pytest.raises(UserError, match="needs the encoder 'spectrum'"):
        model.predict(list(test["path"]), calibrate="clusters")
    assert "cluster" in prediction.predict(bundle, small_corpus, None, [both], calibrate="clusters")
    with pytest.raises(UserError, match="from a plug-in, not from elsewhere"):
        prediction.load_model(bundle, [both, "encoder.frames=elsewhere"])

    Path("log_mel.py").write_text(EXAMPLE.read_text().replace("power=2.0", "power=1.0"))
    with pytest.raises(UserError, match="not the one that the model was trained with"):
        prediction.load_model(bundle, [both])


def test_embed_takes_an_own_encoder(clips):
    first, second = (
        prediction.embed(list(clips["path"][:3]), name, ["plugins=voice.py"], encoder="spectrum").vectors
        for name in ("first.npz", "second.npz")
    )
    assert first.shape == (3, 33) and (first == second).all()


def test_only_an_edit_extracts_again(small_corpus):
    def shards_after(result):
        own_encoder(result)
        extract(small_corpus, "plugins=own.py", "encoder.speaker=own")
        return {path: path.stat().st_mtime_ns for path in Path("store").glob("*/speaker-*/*")}

    first = shards_after("np.ones(2)")
    assert shards_after("np.ones(2)") == first
    assert len(shards_after("-np.ones(2)")) == 2 * len(first) > 0


def test_layers_and_windows_are_joined():
    own_encoder("np.stack([wave.reshape(-1, 2), -wave.reshape(-1, 2)])", "width=2, layers=2")
    load_plugins(["own.py"])
    wave = np.linspace(0, 1, 40 * 16000, dtype=np.float32)
    (clip,) = PluginRunner(register.encoder["own"], torch.device("cpu")).encode([wave], [0, 1])
    frames = wave.reshape(-1, 2)
    np.testing.assert_array_equal(clip.frames, np.hstack([frames, -frames]).astype(np.float16))
    np.testing.assert_allclose(clip.statistics[1], [-frames.mean(0, float), frames.std(0, float)], rtol=1e-5)


@pytest.mark.parametrize(
    ("key", "result", "message"),
    [
        ("frames", "np.ones((2, 9))", r"shape \(2, 9\) .* must give frames × 2"),
        ("frames", "np.ones((0, 2))", "with some frames"),
        ("frames", "np.ones(2)", r"shape \(2,\)"),
        ("frames", "None", "gave NoneType"),
        ("frames", "np.full((9, 2), np.inf)", "NaN or infinite"),
        ("speaker", "np.ones((9, 2))", "one vector of 2"),
        ("speaker", "np.full(2, np.nan)", "NaN or infinite"),
    ],
)
def test_a_wrong_output_is_explained(key, result, message, small_corpus):
    own_encoder(result)
    with pytest.raises(UserError, match=message):
        extract(small_corpus, "plugins=own.py", f"encoder.{key}=own")


def test_an_encoder_needs_its_width(small_corpus):
    own_encoder("wave", traits="")
    with pytest.raises(UserError, match="width=None"):
        extract(small_corpus, "plugins=own.py", "encoder.frames=own")
