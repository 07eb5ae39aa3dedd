"""A slice of real CREMA-D through `ray job submit`, on a head with token authentication."""

import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from processes import BIN, assert_mlflow_mirrors, evenvoice, free_port, serving

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def submit(shared):
    local_ray, port, token = shared / "tools" / "local-ray", free_port(), secrets.token_hex(32)
    address, path = f"http://127.0.0.1:{port}", f"{BIN}{os.pathsep}{os.environ['PATH']}"

    def run(*arguments, token=token):
        command = [local_ray, BIN / "ray", "job", "submit", "--address", address]
        command += ["--runtime-env", "jobs/runtime_env.yaml"]
        return subprocess.run(
            [*command, "--", "python", *map(str, arguments)],
            cwd=CHECKOUT,
            env=os.environ | {"RAY_AUTH_TOKEN": token},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1200,
        )

    # Ray's socket paths must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory() as scratch:
        head = [
            local_ray,
            BIN / "ray",
            "start",
            "--head",
            "--block",
            "--temp-dir",
            scratch,
            "--port",
            free_port(),
        ]
        head += ["--dashboard-host", "127.0.0.1", "--dashboard-port", port]
        head += ["--dashboard-agent-listen-port", free_port(), "--ray-client-server-port", free_port()]
        with serving(
            head, f"{address}/api/version", RAY_AUTH_TOKEN=token, PATH=path, EVENVOICE_COMMIT="abc123"
        ):
            yield run


def test_a_job_needs_the_token(submit):
    refused = submit("jobs/run.py", "--help", token="wrong")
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
        "emotion.lambdas=[0.1,0.5]",
        "codes.epochs=30",
    ]
    swept = submit("jobs/run.py", "paper", "--out", out, *settings)
    assert swept.returncode == 0, swept.stdout
    assert "Extracting" not in swept.stdout

    _, runs = assert_mlflow_mirrors(out)
    assert {run.data.tags["mlflow.source.git.commit"] for run in runs.values()} == {"abc123"}
    chosen = pd.read_csv(out / "trials.csv").query("selected")
    emotion = chosen.dropna(subset="variant").set_index("variant")
    assert list(emotion.index) == ["baseline", "fair_gender", "fair_speaker", "fair_cluster"]
    assert emotion.loc["baseline", "test/ccc"] > 0.4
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
