"""The whole way from real audio, with a real speaker encoder: pseudo-speakers, `calibrated` and the index."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from evenvoice import importing, pipeline, prediction, speaker_index
from evenvoice.store.embeddings import read_embeddings

pytestmark = pytest.mark.slow
SPLITS = ["train"] * 3 + ["valid"] * 2 + ["test"] * 3


@pytest.fixture(scope="module")
def encoder(shared, tmp_path_factory):
    """3D-Speaker's CAM++. The tool reads it from a wheel that is built for Python 3.13 at most."""
    path = tmp_path_factory.mktemp("encoder") / "campplus.onnx"
    environment = os.environ | {"PIP_PYTHON_VERSION": "3.13"}
    subprocess.run([sys.executable, shared / "tools/speaker-model", path], env=environment, check=True)
    return path


@pytest.fixture(scope="module")
def corpus(shared, tmp_path_factory):
    """Half of the clips of CREMA-D's first eight actors."""
    folder = tmp_path_factory.mktemp("crema-d")
    subprocess.run([sys.executable, shared / "tools/unpack-crema-d", folder, str(len(SPLITS))], check=True)
    importing.import_corpus("crema-d", folder, folder / "all.csv")
    clips = pd.read_csv(folder / "all.csv", dtype={"speaker": str})[::2]
    return clips.assign(split=np.array(SPLITS)[clips["speaker"].factorize(sort=True)[0]])


def test_embeddings_are_those_of_the_models_own_toolkit(encoder, corpus, shared, tmp_path):
    ours = prediction.embed(corpus[::16], tmp_path / "voices.npz", encoder=str(encoder))
    given = read_embeddings(shared / "data/embeddings/crema-d.npz")
    theirs = given.vectors[pd.Index(given.ids).get_indexer(ours.ids)]
    lengths = np.linalg.norm(ours.vectors, axis=1) * np.linalg.norm(theirs, axis=1)
    assert ((ours.vectors * theirs).sum(1) / lengths).min() > 0.99


def test_a_sweep_finds_the_speakers_and_its_model_calibrates_new_audio_by_them(encoder, corpus, tmp_path):
    corpus.to_csv(manifest := tmp_path / "clips.csv", index=False)
    store = f"store.path={tmp_path / 'store'}"
    settings = [
        f"data.manifest={manifest}",
        f"encoder.speaker={encoder}",
        "encoder.frames=openai/whisper-tiny",
    ]
    settings += [
        "emotion.variants=[baseline, calibrated]",
        "emotion.fixed_share=0.7",
        "emotion.length_penalty=0",
    ]
    pipeline.run("default", tmp_path / "run", [*settings, store, "seeds=[0]", "codes=none", "ray=none"])
    swept = pd.read_csv(tmp_path / "run/predictions/calibrated-seed0.csv").set_index("id")
    assert adjusted_rand_score(swept["speaker"], swept["cluster"]) > 0.8

    unnamed = corpus.loc[corpus["split"] == "test", ["id", "path"]]
    model = tmp_path / "run/models/calibrated-seed0"
    rated = prediction.predict(model, unnamed, None, [store]).set_index("id").loc[swept.index]
    assert adjusted_rand_score(rated["cluster"], swept["cluster"]) == 1
    assert np.corrcoef(rated["arousal_pred"], swept["arousal_pred"])[0, 1] > 0.9999
    baseline = pd.read_csv(tmp_path / "run/predictions/baseline-seed0.csv")
    spreads = [table.groupby("speaker")["arousal_pred"].mean().std() for table in (swept, baseline)]
    assert spreads[0] < 0.7 * spreads[1]


def test_an_index_names_the_speakers_of_other_sentences(encoder, corpus, tmp_path):
    sentences, clips = corpus["id"].str.split("_").str[1], corpus[["id", "path", "speaker"]]
    speaker_index.build(tmp_path / "index", clips[sentences.isin(["DFA", "IOM"])], encoder=str(encoder))
    queries = clips[sentences == "TSI"]
    hits = speaker_index.search(tmp_path / "index", queries[["id", "path"]], k=1)
    assert (hits["speaker"].to_numpy() == queries["speaker"].to_numpy()).mean() > 0.8
