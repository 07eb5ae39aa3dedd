"""MLflow while trials train, and what a parent run says. SQLite is real, and training is played by hand."""

import math
import shutil
import threading
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

from evenvoice.results.folder import RunFolder, Sweep, Trial
from evenvoice.runtime.mlflow import background, news, overview
from evenvoice.runtime.mlflow.background import BackgroundMirror
from evenvoice.runtime.mlflow.database import database_uri
from evenvoice.runtime.mlflow.mirror import Mirror
from evenvoice.store.results import TrialResult
from evenvoice.sweep.listener import Epoch
from processes import mlflow_runs, wait_until


def trial(key, **params):
    params = {"variant": "fair_speaker", "lambda": 0.15, "seed": 0} | params
    return Trial(key=key, kind="emotion", params=params, data_fingerprint="")


def sweep_of(*trials, notes=(), **fields):
    return Sweep(id="id", commit="", space={}, synthetic=False, trials=trials, notes=notes, **fields)


A, B = trial("a"), trial("b", seed=1)


@pytest.fixture
def mlflow(empty_database, tmp_path, monkeypatch):
    uri = database_uri(shutil.copy(empty_database, tmp_path / "shared.db"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setattr(news, "_SECONDS_BETWEEN_CURVES", 0.05)
    monkeypatch.setattr(background, "_SECONDS_BEFORE_RETRY", 0.05)
    client = MlflowClient(uri)

    def runs():
        found = mlflow_runs(uri)[1]
        by_trial = {run.data.tags["trial"]: run for run in found}
        assert len(by_trial) == len(found)
        return by_trial

    def curve(key):
        run = runs().get(key)
        points = client.get_metric_history(run.info.run_id, "epoch/valid/ccc") if run else []
        return [point.value for point in sorted(points, key=lambda point: point.step)]

    def statuses():
        return {key: (run.info.status, run.data.tags.get("status")) for key, run in runs().items()}

    return SimpleNamespace(uri=uri, client=client, runs=runs, curve=curve, statuses=statuses)


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "mine").mkdir()
    return RunFolder(path)


def train(listener, one, curve):
    listener.on_start([one])
    for number, value in enumerate(curve, 1):
        listener.on_epoch(Epoch(number, {one.key: {"valid/ccc": value}}))


def finish(folder, one, curve, **metrics):
    folder.save(
        one, TrialResult(metrics={"valid/ccc": max(curve), **metrics}, curves={"valid/ccc": curve}), ""
    )


def test_a_drawn_trial_appears_when_it_starts_and_its_curve_grows(mlflow, folder):
    with BackgroundMirror(folder, sweep_of()) as mirror:
        train(mirror.listener, A, [])
        wait_until(lambda: mlflow.statuses() == {"emotion": ("RUNNING", None), "a": ("RUNNING", "pending")})
        started = mlflow.runs()["a"]
        assert (started.info.run_name, started.data.params["lambda"]) == (
            "λ=0.15 fair_speaker seed=0 (mine)",
            "0.15",
        )
        for number, value in enumerate([0.1, 0.2], 1):
            mirror.listener.on_epoch(Epoch(number, {"a": {"valid/ccc": value}}))
            wait_until(lambda number=number: len(mlflow.curve("a")) == number)
        # It leaves its pack, which trains on.
        finish(folder, A, [0.1, 0.2, 0.3])
        wait_until(lambda: mlflow.statuses()["a"] == ("FINISHED", "finished"))
        mirror.conclude(sweep_of(A))
    assert mlflow.curve("a") == [0.1, 0.2, 0.3]
    assert mlflow.runs()["a"].info.run_id == started.info.run_id
    assert mlflow.statuses()["emotion"] == ("FINISHED", None)


@pytest.mark.parametrize(
    ("again", "keeps_its_run"), [([0.1, 0.2, 0.3], True), ([0.1, 0.25, 0.3], False), ([0.1], False)]
)
def test_a_sweep_that_was_killed_outright_leaves_one_true_run_a_trial(again, keeps_its_run, mlflow, folder):
    killed = Mirror(mlflow.uri, folder, sweep_of(A, B), folder.path / "files")
    for one in A, B:
        killed.log_state(
            news.TrialState(one, "training", {("valid/ccc", 1): 0.1, ("valid/ccc", 2): 0.2}, 1.0)
        )
    first = mlflow.runs()["a"].info.run_id

    with BackgroundMirror(folder, sweep_of(A)) as mirror:
        wait_until(lambda: mlflow.statuses()["b"] == ("KILLED", "pending"))
        train(mirror.listener, A, again)
        wait_until(lambda: mlflow.curve("a")[: len(again)] == again)
        finish(folder, A, again)
        mirror.conclude(sweep_of(A))
    assert mlflow.curve("a") == again
    assert (mlflow.runs()["a"].info.run_id == first) == keeps_its_run
    assert "RUNNING" not in {status for status, _ in mlflow.statuses().values()}


def test_a_stopped_trial_has_its_own_status_until_it_trains_to_the_end(mlflow, folder):
    finish(folder, A, [0.5])
    concluded = sweep_of(A, B, stopped={"b": {"valid/ccc": 0.2, "stopped_epoch": 2}}, selected=["a"])
    with BackgroundMirror(folder, sweep_of()) as mirror:
        train(mirror.listener, B, [0.1, 0.2])
        mirror.listener.on_stop([B])
        mirror.listener.on_end([B])
        wait_until(lambda: mlflow.statuses().get("b") == ("KILLED", "stopped"))
        mirror.conclude(concluded)
    with BackgroundMirror(folder, concluded) as mirror:
        mirror.conclude(concluded)
    assert mlflow.statuses() == {
        "emotion": ("FINISHED", None),
        "a": ("FINISHED", "finished"),
        "b": ("KILLED", "stopped"),
    }
    assert (mlflow.curve("b"), mlflow.runs()["b"].data.metrics["stopped_epoch"]) == ([0.1, 0.2], 2)

    finish(folder, B, [0.1, 0.2, 0.15])
    with BackgroundMirror(folder, sweep_of(A, B)) as mirror:
        mirror.conclude(sweep_of(A, B))
    assert mlflow.statuses()["b"] == ("FINISHED", "finished")
    assert "stopped_epoch" not in mlflow.runs()["b"].data.metrics


def test_an_earlier_sweeps_failed_and_stopped_trials_are_not_dated_now(mlflow, folder):
    folder.save(A, TrialResult(metrics={"valid/ccc": 0.5}), "", started=1000)
    earlier = sweep_of(A, B, trial("c", seed=2), stopped={"b": {"valid/ccc": 0.2}}, failures={"c": "NaN"})
    with BackgroundMirror(folder, earlier) as mirror:
        mirror.conclude(earlier)
    runs = {key: run.info for key, run in mlflow.runs().items()}
    assert {(runs[key].start_time, runs[key].end_time) for key in "bc"} == {(1_000_000, 1_000_000)}
    assert runs["emotion"].end_time == runs["a"].end_time


def test_a_stopped_trial_keeps_a_curve_that_mlflow_had_no_time_for(mlflow, folder):
    mirror = BackgroundMirror(folder, sweep_of())
    train(mirror.listener, B, [0.1, 0.2])
    mirror.listener.on_stop([B])
    mirror.conclude(sweep_of(B, stopped={"b": {"valid/ccc": 0.2}}))
    with mirror:
        pass
    assert mlflow.curve("b") == [0.1, 0.2]


def test_no_call_waits_for_a_server_that_hangs_and_it_is_filled_in_when_it_is_back(
    mlflow, folder, monkeypatch
):
    is_asked, is_back, real = threading.Event(), threading.Event(), MlflowClient.log_batch

    def hang_once(*arguments):
        if is_back.is_set():
            return real(*arguments)
        is_asked.set()
        is_back.wait(60)
        raise TimeoutError

    monkeypatch.setattr(MlflowClient, "log_batch", hang_once)
    with BackgroundMirror(folder, sweep_of(A, B)) as mirror:
        train(mirror.listener, A, [0.1])
        assert is_asked.wait(60)
        finish(folder, A, [0.1])
        mirror.listener.on_end([A])
        train(mirror.listener, B, [0.1, 0.2])
        assert mlflow.curve("a") == []
        is_back.set()
        wait_until(lambda: mlflow.curve("b") == [0.1, 0.2] and mlflow.statuses()["a"][0] == "FINISHED")
    assert mlflow.statuses()["b"] == ("KILLED", "pending")


def test_a_parent_has_the_chosen_models_means_and_none_that_is_outdated(mlflow, folder):
    other = trial("c", variant="baseline", **{"lambda": 0})
    for one, value in (A, 0.5), (B, 0.7), (other, 0.8):
        finish(folder, one, [value], **{"test/ccc": value - 0.1, "test/ccc/stress (1-5)": value})

    def conclude(sweep):
        Mirror(mlflow.uri, folder, sweep, folder.path / "files").conclude(sweep)
        return mlflow.runs()["emotion"]

    parent = conclude(sweep_of(A, B, other, selected=["a", "b", "c"], notes=["Left out <b>[x](y)"]))
    assert parent.data.metrics["fair_speaker/test/ccc"] == pytest.approx(0.5)
    assert "λ=0.15|0.600|0.500|0 1|" in (note := parent.data.tags["mlflow.note.content"])
    assert "<b>" not in note and "[x]" not in note
    assert mlflow.runs()["a"].data.metrics["test/ccc/stress _1-5_"] == 0.5

    mlflow.client.log_metric(parent.info.run_id, "mine", 1)
    figures = conclude(sweep_of(other, selected=["c"])).data.metrics
    assert math.isnan(figures["fair_speaker/test/ccc"]) and figures["mine"] == 1
    assert len(mlflow.client.get_metric_history(parent.info.run_id, "baseline/valid/ccc")) == 1


def test_a_parent_opens_with_the_answer(mlflow, folder):
    code = Trial(key="c", kind="codes", params={"method": "lsh", "bits": 40, "seed": 0}, data_fingerprint="")
    folder.save(code, TrialResult(metrics={"valid/top1": 0.8, "test/top1": 0.75, "stored_bytes": 5}), "")
    folder.write_sweep(sweep := sweep_of(code, selected=["c"]))
    Mirror(mlflow.uri, folder, sweep, folder.path / "files").conclude(sweep)
    note = mlflow.runs()["codes"].data.tags["mlflow.note.content"]
    assert note.startswith("**To search for speakers, use lsh at 40 bits.**") and "75.0%" in note


@pytest.mark.parametrize(
    ("models", "has_links", "is_whole"), [(8, True, True), (60, False, True), (400, False, False)]
)
def test_a_parents_table_gives_up_its_links_before_its_rows(models, has_links, is_whole):
    run = SimpleNamespace(id="0" * 32, experiment="1", kind="codes", tags={"evenvoice.bundle": ""})
    chosen = [overview.Choice(f"code-{n}bits", [A, B], {"test/top1": 0.5}) for n in range(models)]
    text = overview.description(run, chosen, {"a": run, "b": run}, ["A note."], 5000)
    assert len(text) <= 5000 and text.endswith("\n\nA note.\n")
    assert ("model/README.md" in text, f"code-{models - 1}bits" in text) == (has_links, is_whole)
    assert ("The rest" in text) != is_whole


def test_a_second_folder_of_one_name_goes_by_its_path(mlflow, folder, tmp_path):
    twin = RunFolder(tmp_path / "elsewhere" / "mine")
    for one in folder, twin, folder, twin:
        Mirror(mlflow.uri, one, sweep_of(A), tmp_path / "files")
    assert sorted(run.info.run_name for run in mlflow_runs(mlflow.uri)[1]) == [str(twin.path), "mine"]
