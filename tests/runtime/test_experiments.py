"""Which experiment a sweep goes to, and what a refusal leaves. SQLite is real, and the refusals are mocks."""

import shutil

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE, PERMISSION_DENIED

from evenvoice.results.folder import RunFolder, Sweep, Trial
from evenvoice.runtime.mlflow.background import BackgroundMirror
from evenvoice.runtime.mlflow.database import database_uri
from evenvoice.store.results import TrialResult
from processes import mlflow_runs

TRIALS = [
    Trial(key="a", kind="emotion", params={"variant": "baseline"}, data_fingerprint=""),
    Trial(key="b", kind="codes", params={"method": "lsh"}, data_fingerprint=""),
]


@pytest.fixture
def client(empty_database, tmp_path, monkeypatch):
    """Of the run folder's own database, here named as a server would be."""
    monkeypatch.setenv(
        "MLFLOW_TRACKING_URI", uri := database_uri(shutil.copy(empty_database, tmp_path / "mlflow.db"))
    )
    monkeypatch.chdir(tmp_path)
    return MlflowClient(uri)


@pytest.fixture
def log(client, tmp_path):
    """Mirrors a finished sweep, and returns the database's runs by their `trial` tags."""

    def mirror(trials=TRIALS):
        folder = RunFolder(tmp_path)
        sweep = Sweep(id="id", commit="", space={}, synthetic=True, trials=trials, notes=[])
        folder.write_sweep(sweep)
        for trial in trials:
            folder.save(trial, TrialResult(metrics={"test/ccc": 0.5}), "")
        with BackgroundMirror(folder, sweep) as background:
            background.conclude(sweep)
        runs = mlflow_runs(client.tracking_uri)[1]
        by_trial = {run.data.tags["trial"]: run for run in runs}
        assert len(by_trial) == len(runs)
        return by_trial

    return mirror


def refuse(monkeypatch, call, code):
    def refusal(*_, **__):
        raise MlflowException("The server says no", code)

    monkeypatch.setattr(MlflowClient, call, refusal)


def parents(runs):
    names = {run.info.run_id: name for name, run in runs.items()}
    return {key: names[runs[key].data.tags["mlflow.parentRunId"]] for key in "ab"}


@pytest.mark.parametrize("way", ["new name", "name", "id", "name in the folder's own database"])
def test_the_environment_names_one_experiment_for_all_runs(way, client, log, monkeypatch, caplog):
    name = "/Users/me/voices"
    if way in ("name", "id"):
        id_ = client.create_experiment(name)
        refuse(monkeypatch, "create_experiment", PERMISSION_DENIED)
    monkeypatch.setenv(*(("MLFLOW_EXPERIMENT_ID", id_) if way == "id" else ("MLFLOW_EXPERIMENT_NAME", name)))
    if "own" in way:
        monkeypatch.delenv("MLFLOW_TRACKING_URI")
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "7")
    assert parents(log()) == {"a": "emotion", "b": "codes"}
    assert parents(runs := log(TRIALS[:1])) == {"a": "emotion", "b": "codes-earlier"}
    assert {client.get_experiment(run.info.experiment_id).name for run in runs.values()} == {name}
    assert "not up to date" not in caplog.text


def test_runs_without_a_kind_tag_keep_their_parents(client, log):
    for run in log().values():
        client.delete_tag(run.info.run_id, "kind")
    assert parents(log(TRIALS[:1])) == {"a": "emotion", "b": "codes-earlier"}


@pytest.mark.parametrize("code", [PERMISSION_DENIED, INVALID_PARAMETER_VALUE])
def test_a_refused_experiment_names_the_way_out(code, log, monkeypatch, caplog):
    refuse(monkeypatch, "create_experiment", code)
    assert not log()
    assert "MLFLOW_EXPERIMENT_NAME" in caplog.text and "The server says no" in caplog.text


@pytest.mark.parametrize(("call", "status"), [("log_artifact", "FINISHED"), ("log_batch", "KILLED")])
def test_a_failed_call_leaves_no_run_running_and_is_made_up_later(
    call, status, client, log, monkeypatch, caplog
):
    with monkeypatch.context() as patch:
        refuse(patch, call, PERMISSION_DENIED)
        assert {run.info.status for run in log().values()} == {status}
    assert "MLflow is not up to date" in caplog.text
    runs = log()
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 4
    assert [file.path for file in client.list_artifacts(runs["codes"].info.run_id)] == ["sweep.json"]
