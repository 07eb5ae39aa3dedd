import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
from transformers import audio_utils

import tiny_checkpoints as tiny
from evenvoice.bundles.pinning import at_place, require_revision
from evenvoice.encoders import checkpoints
from evenvoice.encoders.checkpoints import Checkpoint, locate
from evenvoice.encoders.lookup import find_encoder
from evenvoice.encoders.speakers import SpeakerEncoder
from evenvoice.errors import UserError

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def load(path):
    return SpeakerEncoder(locate(str(path)), torch.device("cpu"), "auto")


def expected(wave, window, scale, bands):
    """From transformers' own imitation of Kaldi's filterbanks."""
    filters = audio_utils.mel_filter_bank(
        257, bands, 20, 8000, 16_000, mel_scale="kaldi", triangularize_in_mel_space=True
    )
    frames = audio_utils.spectrogram(
        wave * scale, audio_utils.window_function(400, window, periodic=False), 400, 160, 512, power=2.0,
        center=False, preemphasis=0.97, mel_filters=filters, mel_floor=2**-23, log_mel="log",
        remove_dc_offset=True,
    )  # fmt: skip
    return frames.var(1) @ tiny.onnx_projection(bands).numpy()


@pytest.mark.parametrize(
    ("model", "window", "scale"),
    [
        ({}, "povey", 1),
        ({"bands": 40}, "povey", 1),
        ({"axes": ("B", "T")}, "hamming", 1 << 15),
        ({"framework": "wespeaker"}, "hamming", 1 << 15),
        ({"axes": ("B", "T"), "framework": "3d-speaker"}, "povey", 1),
    ],
)
def test_each_maker_gets_its_own_front_end(model, window, scale, waves, tmp_path):
    # The scale of the samples shows only in digital silence.
    clips = [waves[0], np.pad(waves[2], 2_000)]
    embeddings = load(tiny.save_onnx(tmp_path / "model.onnx", **model)).embed(clips)
    references = [expected(clip, window, scale, model.get("bands", 80)) for clip in clips]
    for embedding, reference in zip(embeddings, references, strict=True):
        assert np.linalg.norm(embedding - reference) < 1e-3 * np.linalg.norm(reference)


def test_a_file_is_pinned_to_its_content_wherever_it_lies(tmp_path):
    pinned = locate(str(tiny.save_onnx(tmp_path / "one/model.onnx")))
    assert locate(str(tmp_path / "one")) == pinned
    moved = shutil.copy(pinned.name, tmp_path / "one/renamed.onnx")
    require_revision(at_place(pinned, str(moved)), pinned, "encoder.speaker", ())
    with pytest.raises(UserError, match="has 2 ONNX files"):
        locate(str(tmp_path / "one"))
    with pytest.raises(UserError, match="is not the encoder"):
        require_revision(
            at_place(pinned, str(tiny.save_onnx(moved, bands=40))), pinned, "encoder.speaker", ()
        )


def test_a_repository_on_the_hub_stands_for_its_only_onnx_file(tmp_path, monkeypatch, waves):
    file = tiny.save_onnx(tmp_path / "snapshots" / COMMIT / "exported/resnet.onnx")
    monkeypatch.setattr(
        huggingface_hub, "list_repo_files", lambda name: ["config.yaml", "exported/resnet.onnx"]
    )
    served = {("lab/voices", "exported/resnet.onnx"): file}
    monkeypatch.setattr(checkpoints, "_download", lambda name, file, revision=None: served.get((name, file)))
    assert locate("lab/voices") == Checkpoint("lab/voices/exported/resnet.onnx", COMMIT)
    np.testing.assert_array_equal(load("lab/voices").embed(waves), load(file).embed(waves))
    with pytest.raises(UserError, match=r"has no file other\.onnx"):
        locate("lab/voices/other.onnx")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"axes": ("N", 200)}, r"maps feats \['N', 200, 80\] to embs"),
        ({"framework": "nemo"}, "is from nemo"),
        ({"sample_rate": "8000"}, "takes 8000 Hz"),
    ],
)
def test_other_models_are_refused_with_the_cause(model, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(tiny.save_onnx(tmp_path / "model.onnx", **model))


def test_a_damaged_missing_or_misplaced_file_is_named(tmp_path):
    path = tiny.save_onnx(tmp_path / "model.onnx")
    with pytest.raises(UserError, match="no supported frame encoder: its type is ONNX"):
        find_encoder(str(path), "frames")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match="Cannot load"):
        load(path)
    with pytest.raises(UserError, match=r"The model file absent\.onnx does not exist"):
        locate("absent.onnx")
