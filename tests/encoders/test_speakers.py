import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
import transformers

import tiny_checkpoints as tiny
from evenvoice.encoders.checkpoints import locate
from evenvoice.encoders.speakers import SpeakerEncoder
from evenvoice.encoders.windows import LONGEST_WINDOW
from evenvoice.errors import UserError

CPU = torch.device("cpu")
SHORTEST_FOR_TRANSFORMERS = 5_200
MODELS = {
    "ecapa": tiny.save_ecapa,
    "ecapa-variant": partial(
        tiny.save_ecapa, channels=[16, 32, 32, 32, 96], groups=[1, 2, 2, 2, 1], global_context=False
    ),
    "xvector": tiny.save_xvector,
    "transformers": tiny.save_transformers_xvector,
    "transformers-large": partial(
        tiny.save_transformers_xvector, family="wav2vec2", use_weighted_layer_sum=False, **tiny.LARGE_LAYOUT
    ),
    "transformers-unispeech": partial(tiny.save_transformers_xvector, family="unispeech-sat"),
}


@pytest.fixture(scope="module", params=MODELS)
def checkpoint(request, tmp_path_factory):
    return locate(str(MODELS[request.param](tmp_path_factory.mktemp(request.param))))


@torch.inference_mode()
def stock_embeddings(checkpoint, waves):
    if checkpoint.config():
        model = transformers.AutoModelForAudioXVector.from_pretrained(checkpoint.name)
        repeated = [np.resize(wave, max(len(wave), SHORTEST_FOR_TRANSFORMERS)) for wave in waves]
        return torch.cat([model(torch.tensor(wave)[None]).embeddings for wave in repeated])
    from speechbrain.inference import EncoderClassifier

    model = EncoderClassifier.from_hparams(checkpoint.name, run_opts={"device": "cpu"})
    return torch.cat([model.encode_batch(torch.tensor(wave))[0] for wave in waves])


@pytest.mark.parametrize("path", ["fast", "stock"])
def test_fp32_equals_the_stock_model_on_each_clip_alone(checkpoint, device, waves, path):
    embeddings = SpeakerEncoder(checkpoint, device, "fp32", path).embed(waves)
    assert (embeddings.dtype, embeddings.shape) == (np.float32, (len(waves), tiny.SPEAKER_DIMENSION))
    expected = stock_embeddings(checkpoint, waves).numpy()
    # SpeechBrain's x-vector adds noise of up to 1e-4 to its statistics.
    np.testing.assert_allclose(embeddings, expected, atol=3e-4)


@pytest.mark.parametrize("precision", ["bf16", "int16"])
def test_lower_precisions_err_far_less_than_clips_differ(checkpoint, device, waves, precision):
    embeddings = torch.tensor(SpeakerEncoder(checkpoint, device, precision, "fast").embed(waves))
    expected = stock_embeddings(checkpoint, waves)
    assert torch.cosine_similarity(embeddings, expected).min() > 0.999
    assert (embeddings - expected).norm() < 0.1 * (expected - expected.mean(0)).norm()


def test_silence_gives_the_same_finite_embedding_every_time(checkpoint):
    encoder = SpeakerEncoder(checkpoint, CPU, "auto", "fast")
    first, second = (encoder.embed([np.zeros(1_600, np.float32)]) for _ in range(2))
    assert np.isfinite(first).all()
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("model_type", ["wav2vec2-conformer", "wav2vec2-bert"])
def test_any_model_with_an_xvector_head_embeds_even_the_shortest_clip(model_type, device, waves, tmp_path):
    head = {"tdnn_dim": [16] * 5, "xvector_output_dim": tiny.SPEAKER_DIMENSION}
    folder = tiny.save_other(tmp_path, model_type, transformers.AutoModelForAudioXVector, **head)
    embeddings = SpeakerEncoder(locate(str(folder)), device, "fp32").embed(waves)
    inputs = transformers.AutoFeatureExtractor.from_pretrained(folder)(
        waves[0], sampling_rate=16_000, return_tensors="pt"
    )
    model = transformers.AutoModelForAudioXVector.from_pretrained(folder).requires_grad_(False)
    np.testing.assert_allclose(embeddings[:1], model(inputs[model.main_input_name]).embeddings, atol=3e-4)
    assert np.isfinite(embeddings).all()


def test_a_long_clip_gets_the_mean_of_its_windows(tmp_path, waves):
    encoder = SpeakerEncoder(locate(str(tiny.save_ecapa(tmp_path))), CPU, "fp32")
    halves = [np.resize(wave, LONGEST_WINDOW // 2 + 1) for wave in waves[:2]]
    long, *parts = encoder.embed([np.concatenate(halves), *halves])
    np.testing.assert_allclose(long, np.mean(parts, axis=0), atol=1e-5)


def edited_ecapa(folder, old, new):
    config = tiny.save_ecapa(folder) / "hyperparams.yaml"
    assert old in config.read_text()
    config.write_text(config.read_text().replace(old, new))
    return locate(str(folder))


def test_weights_come_from_the_folder_wherever_hyperparams_point(tmp_path, waves):
    original = locate(str(tiny.save_ecapa(tmp_path / "original")))
    moved = edited_ecapa(tmp_path / "moved", str(tmp_path / "moved"), str(tmp_path / "gone"))
    np.testing.assert_array_equal(*(SpeakerEncoder(c, CPU, "fp32").embed(waves) for c in (original, moved)))


def test_hyperparams_run_no_code(tmp_path):
    marker = tmp_path / "marker"
    checkpoint = edited_ecapa(tmp_path, "n_mels: 80", f"n_mels: !apply:os.mkdir [{marker}]")
    with pytest.raises(UserError, match=r"!apply:os\.mkdir on line 1 is not supported"):
        SpeakerEncoder(checkpoint, CPU, "fp32")
    assert not marker.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ECAPA_TDNN.ECAPA_TDNN", "ResNet.ResNet", "ResNet.* is not supported"),
        ("modules:", "parts:", "does not describe"),
        ("n_mels: 80", "n_mels: [", "does not describe"),
        ("norm_type: sentence", "norm_type: batch", "each clip alone"),
        ("n_mels: 80", "n_mels: 40", "embedding_model.ckpt is damaged or does not fit"),
        ("    n_mels: !ref <n_mels>", "    sample_rate: 8000", "8000 Hz"),
    ],
)
def test_unsupported_hyperparams_are_named(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        SpeakerEncoder(edited_ecapa(tmp_path, old, new), CPU, "fp32")


def test_a_frame_encoder_is_no_speaker_encoder(tmp_path):
    with pytest.raises(UserError, match="no supported speaker encoder"):
        SpeakerEncoder(locate(str(tiny.save_wavlm(tmp_path))), CPU, "fp32")


def test_only_its_own_models_need_speechbrain_and_it_leaves_precision_alone(tmp_path):
    script = """
import sys
sys.modules["speechbrain"] = None
import pytest, torch
import evenvoice.encoders.frames
from evenvoice.encoders.checkpoints import locate
from evenvoice.encoders.speakers import SpeakerEncoder
from evenvoice.errors import UserError

def load(folder):
    return SpeakerEncoder(locate(folder), torch.device("cpu"), "fp32")

load(sys.argv[1])
with pytest.raises(UserError, match="needs SpeechBrain"):
    load(sys.argv[2])
del sys.modules["speechbrain"]
load(sys.argv[2])
assert not torch.backends.cuda.matmul.allow_tf32
"""
    folders = tiny.save_transformers_xvector(tmp_path / "transformers"), tiny.save_ecapa(tmp_path / "ecapa")
    result = subprocess.run([sys.executable, "-c", script, *folders], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_other_tools_can_still_go_through_the_loaded_modules(tmp_path):
    SpeakerEncoder(locate(str(tiny.save_ecapa(tmp_path))), torch.device("cpu"), "fp32")
    names = [name for name in sys.modules if name.startswith("speechbrain")]
    assert names and all(type(sys.modules[name]).__name__ == "module" for name in names)
