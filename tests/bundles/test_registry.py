"""The Model Registry and MLflow's addresses, on a real server."""

import shutil

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

from evenvoice import pipeline, prediction
from evenvoice.errors import Outage, UserError
from evenvoice.model_registry import register_model
from processes import evenvoice, free_port, mlflow_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("server"), port := free_port()):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    return MlflowClient(server)


@pytest.mark.slow
def test_a_registered_model_predicts_as_its_bundle_whatever_becomes_of_its_run(
    client, pooled_run, held_out, tmp_path
):
    pipeline.report(folder := shutil.copytree(pooled_run, tmp_path / "run"))
    bundle = folder / "models" / "baseline-seed0"
    expected = prediction.predict(bundle, held_out)
    said = evenvoice("register-model", bundle, "--name", "my voices", "--alias", "champion")
    assert "Registered as models:/my voices/1 and models:/my voices@champion" in said
    assert register_model(bundle, "my voices") == "models:/my voices/1"
    assert register_model(folder / "models" / "shrunk-seed0", "my voices") == "models:/my voices/2"

    run = client.get_run(client.get_model_version("my voices", "1").run_id)
    assert run.data.params["variant"] == "baseline"
    logged = f"runs:/{run.info.run_id}/model"
    assert prediction.predict(logged, held_out).equals(expected)
    assert prediction.load_model("models:/my voices/latest").bundle.name == "shrunk-seed0"

    (bundle / "model.safetensors").write_text("spoilt")
    client.log_artifact(run.info.run_id, bundle / "model.safetensors", "model")
    with pytest.raises(UserError, match="damaged"):
        prediction.load_model(logged)
    shutil.rmtree(folder)
    assert prediction.predict("models:/my voices/1", held_out).equals(expected)
    said = evenvoice("predict", "models:/my voices@champion", held_out, "--out", tmp_path / "rated.csv")
    assert "models:/my voices@champion is baseline-seed0" in said
    assert np.allclose(
        pd.read_csv(tmp_path / "rated.csv")["valence_pred"], expected["valence_pred"], atol=1e-4
    )

    for address in "models:/my voices/9", "models:/my voices@none", "models:/other/1", "runs:/none/model":
        with pytest.raises(UserError, match=f"MLflow did not give {address}") as refused:
            prediction.load_model(address)
        assert not isinstance(refused.value, Outage)
    with pytest.raises(UserError, match="is no evenvoice model"):
        prediction.load_model(f"runs:/{run.data.tags['mlflow.parentRunId']}/trials.csv")
    with pytest.raises(UserError, match="is models:/my voices/1, but MLflow refused its alias"):
        register_model(pooled_run / "models" / "baseline-seed0", "my voices", "latest")


@pytest.mark.slow
def test_a_code_without_a_run_is_registered_and_mlflow_itself_loads_it(
    client, pooled_run, tmp_path, monkeypatch
):
    import mlflow

    monkeypatch.syspath_prepend(tmp_path)  # MLflow puts a model's code first on the path, and this undoes it.
    bundle = shutil.copytree(pooled_run / "models" / "nested-16bits-seed0", tmp_path / "code")
    (bundle / "my-notes.txt").touch()
    address, vectors = register_model(bundle, "codes"), np.random.default_rng(0).normal(size=(3, 24))
    expected = prediction.load_code(bundle).encode(vectors).tolist()
    assert prediction.load_code(address).encode(vectors).tolist() == expected
    served = mlflow.pyfunc.load_model(address, dst_path=tmp_path)
    assert served.predict(pd.DataFrame({"embedding": vectors.tolist()}))["code"].tolist() == expected
    assert (tmp_path / "bundle.json").exists() and not (tmp_path / "my-notes.txt").exists()
    with pytest.raises(UserError, match="models:/codes/1 codes speaker embeddings"):
        prediction.load_model(address)


def test_a_database_serves_as_a_registry_too(pooled_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="set MLFLOW_TRACKING_URI"):
        register_model(pooled_run, "voices")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/registry/mlflow.db")
    with pytest.raises(UserError, match="does not exist"):
        prediction.load_model("models:/voices/1")
    with pytest.raises(UserError, match="cannot stand in an address"):
        register_model(pooled_run, "my@voices")
    assert not list(tmp_path.iterdir())
    address = register_model(pooled_run, "voices")
    assert prediction.load_model(address).bundle == prediction.load_model(pooled_run).bundle
    assert [path.name for path in tmp_path.iterdir()] == ["registry"]


def test_a_server_that_is_down_is_named(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(Outage, match="Check MLFLOW_TRACKING_URI and the server"):
        prediction.load_model("models:/voices/1")
