import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pydantic
import pytest
import safetensors.torch
import torch
import transformers

import tiny_checkpoints as tiny
from evenvoice.bundles.pinning import at_place
from evenvoice.encoders.checkpoints import Checkpoint, FrameShape, locate
from evenvoice.encoders.frames import FrameEncoder
from evenvoice.encoders.lookup import frame_shape
from evenvoice.errors import UserError

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def load(folder):
    return FrameEncoder(locate(str(folder)), torch.device("cpu"), "fp32")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_folder_is_pinned_to_the_content_of_its_model(tmp_path, monkeypatch):
    folder = tiny.save_hubert(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    checkpoint = pickle.loads(pickle.dumps(locate("model")))
    assert (checkpoint.name, checkpoint.folder()) == (str(folder), folder)
    assert frame_shape(checkpoint) == FrameShape(depth=tiny.DEPTH, width=tiny.WIDTH)

    (shutil.copytree(folder, tmp_path / "copy") / "notes.txt").write_text("Not part of the model.")
    assert locate("copy").revision == checkpoint.revision
    edit_json(tmp_path / "copy/preprocessor_config.json", do_normalize=False)
    with (folder / "pytorch_model.bin").open("ab") as weights:
        weights.write(b"0")
    assert len({checkpoint.revision, locate("copy").revision, locate("model").revision}) == 3


def test_a_hub_name_is_pinned_to_its_commit():
    checkpoint = locate("openai/whisper-tiny")
    assert len(checkpoint.revision) == 40 and checkpoint.folder().name == checkpoint.revision
    assert frame_shape(checkpoint) == FrameShape(depth=4, width=384)


def test_the_hub_cache_serves_offline_without_torch_or_transformers(tmp_path):
    repository = tmp_path / "models--lab--hubert"
    snapshot = tiny.save_hubert(repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    script = """
import sys
from evenvoice.encoders.checkpoints import locate
from evenvoice.encoders.lookup import frame_shape
checkpoint = locate("lab/hubert")
print(checkpoint.revision, checkpoint.folder(), *frame_shape(checkpoint), sep="\\n")
print({"torch", "transformers"} & set(sys.modules))
locate("lab/absent")
"""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout.splitlines() == [COMMIT, str(snapshot), "2", "32", "set()"]
    assert "Outage: Cannot get config.json of the model lab/absent" in result.stderr


def test_shards_and_a_processor_file_load_like_the_plain_layout(tmp_path, waves):
    plain, sharded = tiny.save_wav2vec2(tmp_path / "plain"), tmp_path / "sharded"
    transformers.AutoModel.from_pretrained(plain).save_pretrained(sharded, max_shard_size="40KB")
    preprocessor = {"feature_extractor": locate(str(plain)).preprocessor()}
    (sharded / "processor_config.json").write_text(json.dumps(preprocessor))
    np.testing.assert_array_equal(*(load(path).encode(waves[:1], [2])[0].frames for path in (plain, sharded)))
    next(sharded.glob("model-*.safetensors")).unlink()
    with pytest.raises(UserError, match="has no model-0000"):
        locate(str(sharded))


def test_names_that_are_no_model_are_refused(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        locate(str(tmp_path / "absent"))
    with pytest.raises(UserError, match=r"neither config\.json nor hyperparams\.yaml"):
        locate(str(tmp_path))
    with pytest.raises(UserError, match="model folder"):
        locate("neither/folder/nor/name")
    with pytest.raises(UserError, match="no supported frame encoder"):
        frame_shape(locate(str(tiny.save_ecapa(tmp_path))))


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"model_type": "bert"}, "are missing or do not fit"),
        ("config.json", {"model_type": "unheard-of"}, "unheard-of"),
        ("config.json", {"hidden_size": None}, "whole numbers"),
        ("config.json", {"num_hidden_layers": 3}, r"missing .* encoder\.layers\.2"),
        ("config.json", {"intermediate_size": 64}, "do not fit"),
        ("preprocessor_config.json", {"sampling_rate": 8000}, "8000 Hz"),
    ],
)
def test_unsupported_settings_are_named(tmp_path, file, changes, message):
    edit_json(tiny.save_wav2vec2(tmp_path) / file, **changes)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("file", ["config.json", "preprocessor_config.json", "model.safetensors"])
def test_damaged_and_missing_files_are_named(tmp_path, file):
    path = tiny.save_wav2vec2(tmp_path) / file
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match=r"download (it|the model) again"):
        load(tmp_path)
    path.unlink()
    with pytest.raises(UserError, match=file):
        load(tmp_path)


def test_half_precision_weights_load(tmp_path, waves):
    path = tiny.save_whisper(tmp_path) / "model.safetensors"
    (expected,) = load(tmp_path).encode(waves[:1], [])
    halved = {name: weight.half() for name, weight in safetensors.torch.load(path.read_bytes()).items()}
    path.write_bytes(safetensors.torch.save(halved))
    edit_json(tmp_path / "config.json", dtype="float16")
    np.testing.assert_allclose(
        load(tmp_path).encode(waves[:1], [])[0].statistics, expected.statistics, atol=0.01
    )


OWN_CODE = """
from pathlib import Path
from transformers import Wav2Vec2Config, Wav2Vec2Model

Path({marker!r}).touch()

class OwnConfig(Wav2Vec2Config):
    model_type = "own"

class OwnModel(Wav2Vec2Model):
    config_class = OwnConfig
"""


def test_code_from_a_models_repository_runs_only_if_the_user_allows_it(tmp_path, waves, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, marker = tiny.save_wav2vec2(tmp_path / "model"), tmp_path / "marker"
    (folder / "own.py").write_text(OWN_CODE.format(marker=str(marker)))
    edit_json(folder / "config.json", auto_map={"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"})
    (known,) = load(folder).encode(waves[:1], [])

    edit_json(folder / "config.json", model_type="own")
    with pytest.raises(UserError, match=r"set encoder\.trust_remote_code=true"):
        load(folder)
    assert not marker.exists()

    trusted = replace(locate(str(folder)), is_trusted=True)
    (own,) = FrameEncoder(trusted, torch.device("cpu"), "fp32").encode(waves[:1], [])
    np.testing.assert_allclose(own.statistics, known.statistics, atol=5e-5)
    assert marker.exists()

    # A saved model neither keeps the permission nor can give it to itself.
    assert pydantic.TypeAdapter(Checkpoint).dump_python(trusted).keys() == {"name", "revision"}
    forged = '{"name": "lab/model", "revision": "abc", "is_trusted": true}'
    assert not pydantic.TypeAdapter(Checkpoint).validate_json(forged).is_trusted
    assert not at_place(trusted, None).is_trusted
    (folder / "own.py").write_text("")
    assert locate(str(folder)).revision != trusted.revision


def test_a_model_that_takes_no_audio_is_refused(tmp_path):
    config = transformers.BertConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    transformers.BertModel(config).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="gives no hidden states for audio"):
        frame_shape(locate(str(tmp_path)))


def test_a_model_that_pads_and_cuts_to_one_length_is_refused(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.ASTModel(transformers.ASTConfig(max_length=64, **sizes)).save_pretrained(tmp_path)
    transformers.ASTFeatureExtractor(max_length=64).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="pads or cuts all audio to one length"):
        frame_shape(locate(str(tmp_path)))
