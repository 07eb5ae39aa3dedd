"""`finetuned` and `layer_attention`, from a search space to a saved model."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tiny_checkpoints as tiny
from evenvoice import pipeline, prediction
from evenvoice.errors import UserError
from evenvoice.sweep.pack_trainer import PackTrainer

pytestmark = pytest.mark.slow

PREDICTED = ["valence_pred", "arousal_pred", "dominance_pred"]
FEW = [
    "codes=none",
    "encoder.speaker=none",
    "encoder.layers=[0, 2]",
    "emotion.variants=[fair_speaker]",
    "emotion.lambdas=[0.1, 0.2]",
    "emotion.epochs=2",
]


@pytest.mark.parametrize(
    ("head", "option", "pack_sizes"),
    [("finetuned", "frozen_epochs=0", [1, 1]), ("layer_attention", "units=8", [2])],
)
def test_a_saved_model_repeats_its_sweeps_predictions(
    run_sweep, held_out, head, option, pack_sizes, tmp_path, monkeypatch
):
    import mlflow

    sizes, train = [], PackTrainer.train
    monkeypatch.setattr(
        PackTrainer, "train", lambda own, pack, *rest: sizes.append(len(pack)) or train(own, pack, *rest)
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    encoder = tiny.save_whisper(tmp_path / "whisper")
    settings = [f"encoder.frames={encoder}", f"emotion.head={head}", f"emotion.head_options.{option}"]
    run = run_sweep(tmp_path / "run", *FEW, *settings, "emotion.length_penalty=1")
    assert sizes == pack_sizes

    bundle, moved = run / "models" / "fair_speaker-seed0", str(shutil.move(encoder, tmp_path / "moved"))
    paths, model = pd.read_csv(held_out)["path"], prediction.load_model(bundle, [f"encoder.frames={moved}"])
    swept = 4 + 3 * pd.read_csv(run / "predictions" / "fair_speaker-seed0.csv")[PREDICTED]
    assert np.allclose(model.predict(paths)[PREDICTED], swept, atol=5e-3)
    served = mlflow.pyfunc.load_model(str(bundle), model_config={"frame_encoder": moved})
    first = served.predict(pd.DataFrame({"audio": [Path(paths[0]).read_bytes()]}))
    assert np.allclose(first[PREDICTED], swept[:1], atol=5e-3)
    exported = prediction.export(bundle, tmp_path / "model.onnx", [f"encoder.frames={moved}"])
    assert np.allclose(prediction.load_model(exported).predict(paths[:3])[PREDICTED], swept[:3], atol=0.02)


def test_what_cannot_be_tuned_is_refused_before_extraction(small_sweep, tmp_path):
    def refused(*settings):
        with pytest.raises(UserError) as refusal:
            pipeline.dry_run("demo", [*small_sweep, "emotion.head=finetuned", *settings])
        return str(refusal.value)

    other = tiny.save_other(tmp_path / "other", "data2vec-audio")
    assert "single layers of a data2vec-audio model" in refused(f"encoder.frames={other}")
    assert "cannot tune 3 layers" in refused("emotion.head_options.tuned_layers=3")
    assert "needs frames" in refused("encoder.keep=pooled")
