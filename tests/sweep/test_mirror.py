"""What a reused, copied or oddly placed run folder does to MLflow, on a real SQLite store."""

import json
import shutil

import pytest
from mlflow import MlflowClient

from evenvoice import pipeline
from evenvoice.runtime.mlflow.background import BackgroundMirror
from processes import assert_mlflow_mirrors, mlflow_runs

pytestmark = pytest.mark.slow


@pytest.fixture
def run(small_sweep, work, monkeypatch):
    monkeypatch.setattr(pipeline, "BackgroundMirror", BackgroundMirror)
    small = ["emotion.head=pooled", "emotion.variants=baseline", "codes.methods=lsh", "codes.bits=8"]
    return lambda out, *overrides: pipeline.run("demo", out, [*small_sweep, *small, *overrides])


def test_a_copy_with_other_settings_leaves_its_originals_runs_alone(run, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/shared.db")
    run(tmp_path / "first")
    run(shutil.copytree(tmp_path / "first", tmp_path / "second"), "emotion.epochs=2")
    assert_mlflow_mirrors(tmp_path / "first", uri)
    assert_mlflow_mirrors(tmp_path / "second", uri)

    (record,) = (
        path for path in tmp_path.glob("first/trials/*/result.json") if "baseline" in path.read_text()
    )
    trained_again = json.loads(record.read_text())
    trained_again["metrics"]["test/ccc"] = -0.5
    record.write_text(json.dumps(trained_again))
    run(tmp_path / "first")
    assert_mlflow_mirrors(tmp_path / "first", uri)

    run(tmp_path / "first", "codes=none")
    client, runs = mlflow_runs(uri)
    (dropped,) = [run for run in runs if run.data.tags["sweep"] == "first" and "method" in run.data.params]
    assert dropped.data.tags["selected"] == "false"

    client.delete_experiment(dropped.info.experiment_id)
    run(tmp_path / "first")
    assert "evenvoice-codes is deleted" in caplog.text


def test_a_copy_keeps_its_artifacts_in_its_own_folder(run, tmp_path):
    run(first := tmp_path / "first")
    before = {path: path.read_bytes() for path in first.glob("mlartifacts/**/trials.csv")}
    run(copy := shutil.copytree(first, tmp_path / "copy"), "emotion.epochs=2")
    assert before and before == {path: path.read_bytes() for path in before}
    assert len({path.read_bytes() for path in copy.rglob("trials.csv")}) == 1
    runs = mlflow_runs(f"sqlite:///{copy}/mlflow.db")[1]
    assert all(run.info.artifact_uri.startswith(copy.as_uri()) for run in runs)


def test_a_folder_that_is_removed_and_run_again_in_one_process_gets_a_new_database(run, tmp_path, caplog):
    run(out := tmp_path / "out")
    shutil.rmtree(out)
    run(out)
    assert "MLflow is not up to date" not in caplog.text
    assert_mlflow_mirrors(out)


def test_a_lone_fold_touches_no_database_around_it_and_can_be_pooled_later(run, work, tmp_path):
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    mine = client.create_run(client.create_experiment("mine", (tmp_path / "files").as_uri())).info
    run(tmp_path / "folds" / "1", "data.folds=3", "data.fold=1")
    (found,) = mlflow_runs(client.tracking_uri)[1]
    assert found.info.artifact_uri == mine.artifact_uri

    shutil.move(tmp_path / "folds", (top := tmp_path / "top") / "folds")
    finished = {path: path.stat().st_mtime_ns for path in top.glob("folds/1/trials/*/result.json")}
    run(top, "data.folds=3")
    assert finished and finished == {path: path.stat().st_mtime_ns for path in finished}
