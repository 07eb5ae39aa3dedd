"""A real MLflow server that is down, hangs or gets a request twice."""

import os
import subprocess

import pandas as pd
import pytest

from processes import (
    BIN,
    assert_mlflow_mirrors,
    evenvoice,
    free_port,
    kill_tree,
    mlflow_runs,
    mlflow_server,
    wait_until,
)

pytestmark = pytest.mark.slow


def test_training_outlasts_a_server_that_is_down_or_hangs_and_fills_it_in_later(small_sweep, tmp_path):
    out, port = tmp_path / "out", free_port()
    uri, command = f"http://127.0.0.1:{port}", ["run", "demo", "--out", out, *small_sweep]
    tracked = {"MLFLOW_TRACKING_URI": uri}
    assert "MLflow is not up to date" in evenvoice(*command, "codes=none", "ray=none", **tracked)
    assert pd.read_csv(out / "trials.csv")["status"].eq("finished").all()

    with mlflow_server(tmp_path, port) as processes:
        wider = [*command, "emotion.lambdas=[0.1, 0.5, 1]"]
        environment = os.environ | tracked | {"MLFLOW_HTTP_REQUEST_TIMEOUT": "2"}
        job = subprocess.Popen(
            [BIN / "evenvoice", *wider], env=environment, stderr=subprocess.PIPE, text=True
        )
        try:
            wait_until(lambda: len(mlflow_runs(uri)[1]) > 2)
            for process in processes:
                process.suspend()
            assert "MLflow is not up to date" in job.communicate(timeout=600)[1]
        finally:
            kill_tree(job)
            for process in processes:
                process.resume()
        assert job.returncode == 0
        assert pd.read_csv(out / "trials.csv")["status"].tolist() == ["finished"] * 12

        client, (run, *_) = mlflow_runs(uri)
        client.create_run(run.info.experiment_id, tags=run.data.tags)  # As a request that was sent twice.
        output = evenvoice(*wider, **tracked)
        assert "not up to date" not in output and "Training" not in output
        assert_mlflow_mirrors(out, uri)
    assert not (out / "mlflow.db").exists()


def test_the_folds_of_a_cross_validation_share_one_database(small_sweep, tmp_path):
    out = tmp_path / "out"
    output = evenvoice("run", "demo", "--out", out, *small_sweep, "data.folds=3", "emotion.head=pooled")
    assert "Fold 3 (3 of 3)" in output and "Emotion on each test set" in output
    client, runs = assert_mlflow_mirrors(out)
    assert {run.data.params.get("folds") for run in runs.values()} == {None, "3"}
    names = pd.Series([run.data.tags["sweep"] for run in mlflow_runs(client.tracking_uri)[1]])
    assert names.value_counts().drop("out").to_dict() == {f"out/folds/{fold}": 12 for fold in (1, 2, 3)}
