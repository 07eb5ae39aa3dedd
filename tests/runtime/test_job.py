"""A slice of real CREMA-D through `ray job submit`, on a head with token authentication."""

import subprocess
import sys

import pandas as pd
import pytest

from processes import assert_mlflow_mirrors, evenvoice
from ray_cluster import ray_cluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def submit(shared):
    with ray_cluster(shared, EVENVOICE_COMMIT="abc123") as cluster:
        yield cluster.submit


def test_a_job_needs_the_token(submit):
    refused = submit("jobs/run.py", "--help", RAY_AUTH_TOKEN="wrong")
    assert refused.returncode
    assert "token" in refused.stdout.lower()


def test_real_speech_goes_through_a_job_and_the_results_outlive_it(submit, shared, tmp_path):
    corpus, manifest, out = tmp_path / "crema-d", tmp_path / "manifest.csv", tmp_path / "out"
    subprocess.run([sys.executable, shared / "tools" / "unpack-crema-d", corpus, "12"], check=True)
    evenvoice("import", "crema-d", corpus, "--out", manifest)
    encoder = ["encoder.frames=openai/whisper-tiny", "encoder.speaker=none", "encoder.layers=last"]
    extracted = submit(
        "jobs/extract.py", manifest, "--out", tmp_path / "store", *encoder, "encoder.keep=frames"
    )
    assert extracted.returncode == 0, extracted.stdout

    settings = [*encoder, f"data.manifest={manifest}", f"store.path={tmp_path / 'store'}"]
    settings += [f"data.speaker_embeddings={shared}/data/embeddings/crema-d.npz", "clustering.method=graph"]
    settings += [
        "emotion.learning_rate=0.003",
        "emotion.epochs=15",
        "emotion.lambdas=0.1",
        "codes.epochs=30",
        "codes.train_bits=256",
        "plugins=examples/worst_speaker.py",
        "emotion.metrics=worst_bias",
    ]
    swept = submit("jobs/run.py", "paper", "--out", out, *settings)
    assert swept.returncode == 0, swept.stdout
    assert "Extracting" not in swept.stdout

    _, runs = assert_mlflow_mirrors(out)
    assert {run.data.tags["mlflow.source.git.commit"] for run in runs.values()} == {
        "unknown"
    }  # Not the cluster's.
    chosen = pd.read_csv(out / "trials.csv").query("selected")
    emotion = chosen.dropna(subset="variant").set_index("variant")
    assert list(emotion.index) == ["baseline", "fair_gender", "fair_speaker", "fair_cluster"]
    assert emotion.loc["baseline", "test/ccc"] > 0.4
    assert emotion["test/worst_bias"].gt(0).all()
    assert (
        emotion[[f"test/discrimination_{name}" for name in ("speaker", "cluster", "gender")]]
        .gt(0)
        .all(axis=None)
    )
    assert chosen.query("method == 'obae'")["test/top1"].max() > 0.4


def test_a_job_refuses_to_write_where_its_results_would_be_lost(submit):
    refused = submit("jobs/run.py", "paper", "--out", "results", "data.manifest=clips.csv")
    assert refused.returncode
    assert "--out is inside the job's temporary folder" in refused.stdout
