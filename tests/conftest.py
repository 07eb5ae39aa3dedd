import os
import signal
import tempfile
from pathlib import Path

import pandas as pd
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

# Tests neither use nor disturb a developer's own cluster and tracking server.
for name in "RAY_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID":
    os.environ.pop(name, None)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# What evenvoice remembers of the tests' models stays out of a developer's cache.
_ASSETS = tempfile.TemporaryDirectory()
os.environ["HF_ASSETS_CACHE"] = _ASSETS.name
# A background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def require():
    """Skips a test that lacks something. CI must have everything."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture(scope="session")
def shared(require):
    """The folder of real speech beside the checkout."""
    require((SHARED / "data").is_dir(), "the real data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def small_corpus(tmp_path_factory):
    """The manifest of 12 synthetic speakers with 8 clips each."""
    from evenvoice.corpora.demo import write_demo_corpus

    return write_demo_corpus(tmp_path_factory.mktemp("corpus"), speakers=12, clips_each=8)


@pytest.fixture
def clips(small_corpus):
    manifest = pd.read_csv(small_corpus)
    return manifest.assign(path=[small_corpus.parent / path for path in manifest["path"]])


@pytest.fixture(scope="session")
def small_sweep(small_corpus, tmp_path_factory):
    """Overrides that make the `demo` space take seconds: random encoders, and few trials and epochs."""
    from tiny_checkpoints import save_ecapa, save_hubert

    folder = tmp_path_factory.mktemp("small")
    return [
        f"data.manifest={small_corpus}",
        f"store.path={folder / 'store'}",
        f"encoder.frames={save_hubert(folder / 'hubert')}",
        f"encoder.speaker={save_ecapa(folder / 'ecapa')}",
        "clustering.min_cluster_size=4",
        "clustering.min_samples=1",
        "emotion.variants=[baseline, fair_gender, fair_speaker]",
        "emotion.lambdas=[0.1, 0.5]",
        "emotion.min_group_clips=4",
        "emotion.batch_size=16",
        "emotion.epochs=3",
        "codes.methods=[lsh, obae]",
        "codes.bits=[8, 16]",
        "codes.train_bits=[8, 16]",
        "codes.epochs=3",
        "ray.cpus=1",  # A worker spends most of its time on imports.
    ]
