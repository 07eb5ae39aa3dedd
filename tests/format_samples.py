"""Writes a small sample of each stored format, on synthetic data: `python tests/format_samples.py FOLDER`.

When a format's version rises, copy its new sample into tests/formats/samples beside the old ones, which stay.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import soundfile
import torch

from evenvoice import pipeline, prediction, speaker_index
from evenvoice.bundles.format import FORMAT
from evenvoice.emotion.checkpoint import Checkpoint
from evenvoice.emotion.space import EmotionSpace
from evenvoice.emotion.training import EmotionTrainer
from evenvoice.index import updates
from evenvoice.index.shards import Rows
from evenvoice.store.embeddings import Embeddings, write_embeddings
from tiny_checkpoints import save_wav2vec2
from toy_emotion import toy_clips, toy_data


def settings(inputs, store):
    return {
        "data.manifest": inputs / "clips.csv",
        "data.speaker_embeddings": inputs / "voices.npz",
        "store.path": store,
        "seeds": 0,
        "encoder": {
            "frames": str(inputs / "encoder"),
            "layers": "last",
            "keep": "frames",
            "precision": "fp32",
        },
        "emotion": {"variants": ["baseline", "calibrated"], "shares": 0.5, "epochs": 2, "precision": "fp32"},
        "emotion.min_group_clips": 2,
        "codes": {"methods": "lsh", "bits": 8},
    }


def train_pack(checkpoint, on_epoch):
    (pack,) = EmotionSpace(
        epochs=3, min_epoch_steps=1, lambdas=0.5, precision="fp32", length_penalty=0
    ).packs({"fair_speaker": "speaker"}, [(1,)], [0])
    trainer = EmotionTrainer(toy_data(*toy_clips()), torch.device("cpu"))
    return [
        result
        for _, result in trainer.train(pack, lambda epoch, _: on_epoch(epoch), Checkpoint(checkpoint, 0))
    ]


def write_inputs(inputs):
    random, speakers = np.random.default_rng(0), np.arange(32) // 4
    ids = [f"{clip:02}.flac" for clip in range(32)]
    save_wav2vec2(inputs / "encoder", hidden_size=8, conv_dim=[4] * 7, intermediate_size=8)
    for name in ids:
        soundfile.write(inputs / name, random.uniform(-0.5, 0.5, 1000), 8000, "PCM_S8")
    clips = pd.DataFrame(
        {"id": ids, "path": ids, "speaker": speakers, "label_scale": "1 to 7", "synthetic": True}
    )
    clips["split"], clips["valence"] = (
        np.repeat(["train", "valid", "test"], [16, 8, 8]),
        random.uniform(-1, 1, 32),
    )
    clips.round(2).to_csv(inputs / "clips.csv", index=False)
    vectors = random.normal(size=(8, 8))[speakers] + random.normal(0, 0.1, (32, 8))
    write_embeddings(Embeddings(np.array(ids), vectors, speakers), inputs / "voices.npz")


def write_indexes(folder, voices):
    speaker_index.build(folder / "index-3-small", voices, bits=16)
    with patch.object(updates, "CODE_FROM", 8), patch.object(Rows, "MOST", 4):
        speaker_index.build(folder / "index-3", voices, bits=16, keep_vectors=True)
    for name in "index-3-small", "index-3":
        speaker_index.search(folder / name, voices, k=2).to_csv(folder / f"{name}.csv", index=False)
        (folder / name / ".lock").unlink(missing_ok=True)


def write_samples(folder):
    write_inputs(inputs := folder / "inputs")
    pipeline.run("default", run := folder / "run-1", settings(inputs, folder / "store-1"))
    bundles = folder / f"bundle-{FORMAT}"
    for name in "baseline-seed0", "lsh-8bits-seed0":
        ignored = shutil.ignore_patterns("*.zip", "*.txt", "*.yaml", "MLmodel", "*.md")
        shutil.copytree(run / "models" / name, bundles / name, ignore=ignored)
    prediction.predict(run, inputs / "clips.csv", bundles / "predictions.csv")
    prediction.export(run, folder / f"export-{FORMAT}.onnx")
    code = prediction.load_code(run / "models" / "lsh-8bits-seed0")
    np.save(bundles / "codes.npy", code.encode(np.load(inputs / "voices.npz")["embeddings"]))
    # These are made again from the rest.
    for made in "models", "mlartifacts", "../store-1/v1/fingerprints":
        shutil.rmtree(run / made, ignore_errors=True)
    for made in "mlflow.db", "report.html", "table2.tex", ".lock":
        (run / made).unlink(missing_ok=True)

    write_indexes(folder, inputs / "voices.npz")

    with suppress(ZeroDivisionError):
        train_pack(folder / "checkpoint-1.safetensors", lambda epoch: 1 / (2 - epoch))


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]).absolute())
