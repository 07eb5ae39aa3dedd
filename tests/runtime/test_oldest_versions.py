"""The oldest Ray and MLflow that pyproject.toml allows. All other tests run on the newest."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

from loopback import only_loopback_used

pytestmark = pytest.mark.slow

TESTS = Path(__file__).resolve().parents[1]
PROGRAM = """
import sys
from pathlib import Path

import mlflow, ray
from ray._raylet import AuthenticationMode, get_authentication_mode

from evenvoice import pipeline
from evenvoice.runtime.ray import internals, tune
from processes import assert_mlflow_mirrors

def checked_training(*arguments, train=tune.train_trials):
    assert get_authentication_mode() == AuthenticationMode.TOKEN
    assert not internals.autoscaler_status("GPU").refused
    return train(*arguments)

tune.train_trials = checked_training
pipeline.run("demo", sys.argv[1], sys.argv[2:])
assert_mlflow_mirrors(Path(sys.argv[1]))
print(ray.__version__, mlflow.__version__)
"""


def oldest(name):
    project = tomllib.loads((TESTS.parent / "pyproject.toml").read_text())["project"]
    (requirement,) = (one for one in map(Requirement, project["dependencies"]) if one.name == name)
    (version,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
    return version


def test_a_sweep_runs_with_a_token_on_loopback_and_reaches_mlflow(small_sweep, tmp_path, require):
    libraries, out, ray, mlflow = tmp_path / "libraries", tmp_path / "out", oldest("ray"), oldest("mlflow")
    wanted = [f"ray=={ray}", *(f"mlflow{part}=={mlflow}" for part in ("", "-skinny", "-tracing"))]
    wanted += ["importlib-metadata<10", "zipp"]  # Only the older MLflow needs these.
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run(
        [*install, "--target", libraries, *wanted], env=os.environ | {"PIP_CONSTRAINT": ""}, check=True
    )

    folders = filter(None, [str(libraries), str(TESTS), os.environ.get("PYTHONPATH")])
    # Without stored bytecode, each of Ray's processes would compile Ray again.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders), "PYTHONDONTWRITEBYTECODE": ""}
    settings = [*small_sweep, f"store.path={tmp_path}/store", "emotion.head=pooled"]
    with only_loopback_used(tmp_path / "trace", require) as prefix:
        command = [*prefix, sys.executable, "-c", PROGRAM, out, *settings]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr
    assert done.stdout.split()[-2:] == [ray, mlflow]
    assert "Warning" not in done.stderr and "not up to date" not in done.stderr, done.stderr
    assert pd.read_csv(out / "trials.csv")["status"].tolist() == ["finished"] * 10
