"""The command on real Ray and MLflow."""

import shutil
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

from evenvoice import cli
from processes import BIN, assert_mlflow_mirrors, evenvoice, free_port, mlflow_runs, serving


@pytest.fixture(scope="module")
def finished(small_sweep, tmp_path_factory):
    top = tmp_path_factory.mktemp("runs")
    settings = [*small_sweep, f"store.path={top / 'store'}"]
    return top / "first run", settings, evenvoice("run", "demo", "--out", top / "first run", *settings)


@pytest.mark.slow
def test_a_run_extracts_trains_and_ends_with_the_tables(finished):
    out, _, output = finished
    for expected in "Extracting clips: 96 of 96", "synthetic", "labels", "fair_speaker", "obae":
        assert expected in output
    assert output.rstrip().endswith(f"evenvoice ui '{out}'")
    assert pd.read_csv(out / "trials.csv").groupby("kind").size().to_dict() == {"codes": 5, "emotion": 5}


@pytest.mark.slow
def test_mlflow_has_each_trial_with_its_curves_and_commit(finished):
    client, runs = assert_mlflow_mirrors(finished[0])
    baseline = next(run for run in runs.values() if run.data.params.get("variant") == "baseline")
    curve = client.get_metric_history(baseline.info.run_id, "epoch/valid/ccc")
    assert [point.step for point in curve] == [1, 2, 3]
    assert baseline.data.metrics["valid/ccc"] == pytest.approx(max(point.value for point in curve))
    assert baseline.data.tags["mlflow.source.git.commit"]
    files = {file.path for file in client.list_artifacts(runs["emotion"].info.run_id)}
    assert {"trials.csv", "report.html"} <= files


@pytest.mark.slow
def test_the_same_command_again_does_no_work_and_doubles_no_run(finished):
    out, settings, _ = finished
    before = (out / "trials.csv").read_text()
    # Nothing listens there, so any use of Ray would fail.
    output = evenvoice("run", "demo", "--out", out, *settings, f"ray.address=127.0.0.1:{free_port()}")
    assert "Extracting" not in output and "Training" not in output
    assert (out / "trials.csv").read_text() == before
    assert_mlflow_mirrors(out)


@pytest.mark.slow
def test_a_copied_folder_with_other_settings_keeps_its_runs_apart(finished, tmp_path):
    original, copy = finished[0], shutil.copytree(finished[0], tmp_path / "copy")
    before = {path: path.read_bytes() for path in original.rglob("trials.csv")}
    evenvoice("run", "demo", "--out", copy, *finished[1], "emotion.lambdas=0.5")
    assert {path: path.read_bytes() for path in before} == before
    assert len({path.read_bytes() for path in copy.rglob("trials.csv")}) == 1
    _, runs = mlflow_runs(f"sqlite:///{copy}/mlflow.db")
    names = {run.info.run_id: run.info.run_name for run in runs}
    for run in runs:
        if "lambda" in run.data.params:
            is_earlier = names[run.data.tags["mlflow.parentRunId"]].endswith("(earlier settings)")
            assert is_earlier == (run.data.params["lambda"] == "0.1")


@pytest.mark.slow
def test_a_failed_trial_fails_the_job_and_keeps_the_other_results(finished, tmp_path):
    rates = "emotion.learning_rate=[0.01, 1e30]"
    output = evenvoice("run", "demo", "--out", tmp_path, *finished[1], rates, exits=1)
    assert "5 of 15 trials failed" in output
    assert "Extracting" not in output and "Traceback" not in output
    trials = pd.read_csv(tmp_path / "trials.csv")
    assert (trials["status"].eq("failed") == trials["learning_rate"].eq(1e30)).all()
    assert trials.loc[trials["selected"], "variant"].count() == 3
    assert assert_mlflow_mirrors(tmp_path)[1]["emotion"].info.status == "FAILED"


@pytest.mark.slow
def test_the_ui_shows_several_run_folders_on_loopback_and_leaves_no_process(finished, tmp_path):
    folders, port = [finished[0], shutil.copytree(finished[0], tmp_path / finished[0].name)], free_port()
    uri, began = f"http://127.0.0.1:{port}", time.time()
    with serving([BIN / "evenvoice", "ui", *folders, "--port", port], f"{uri}/health") as ui:
        for folder in folders:
            _, runs = assert_mlflow_mirrors(folder, uri, name=f"{folder.parent.name}/{folder.name}")
            assert all(run.info.start_time <= run.info.end_time < 1000 * began for run in runs.values())
        servers = ui.children(recursive=True)
        assert {link.laddr.ip for server in servers for link in server.net_connections()} == {"127.0.0.1"}
        ui.terminate()
        assert not psutil.wait_procs(servers, timeout=20)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "paper", "--out", "x", "emotion.epoch=1"], "Did you mean emotion.epochs"),
        (["run", "paper", "--out", "x", "data.manifest=absent.csv"], "absent.csv"),
        (["demo", "--out", "runtime_resources/working_dir_files/x"], "job's temporary folder"),
        (["import", "crema", ".", "--out", "x.csv"], "Choose from cn-celeb, crema-d"),
        (["cluster", "x.npz", "--out", "x.csv", "--method", "kmeans"], "Choose from: graph, hdbscan"),
        (["report", "."], "has no sweep.json"),
        (["ui", "."], "has no sweep.json"),
    ],
)
def test_a_mistake_is_one_message_and_exit_code_2(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit) as stopped:
        cli.main(arguments)
    assert stopped.value.code == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_torch_core_imports_without_ray_mlflow_or_speechbrain():
    block = "import sys; sys.modules.update(dict.fromkeys(['ray', 'mlflow', 'speechbrain', 'faiss']))"
    core = "import evenvoice.emotion.training, evenvoice.codes.trials, evenvoice.encoders.speakers"
    subprocess.run([sys.executable, "-c", f"{block}\n{core}\nimport evenvoice.encoders.frames"], check=True)
