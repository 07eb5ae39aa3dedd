"""A run in a folder that already has results, and files of the user's."""

import shutil

import pandas as pd
import pytest

from evenvoice import pipeline
from evenvoice.bundles.best_model import find_bundle
from evenvoice.errors import TrialsFailed, UserError
from evenvoice.report.page import write_report
from evenvoice.report.terminal import summary
from evenvoice.results.folder import RunFolder

pytestmark = pytest.mark.slow

QUICK = ["emotion.head=pooled", "emotion.variants=[baseline, fair_speaker]", "emotion.lambdas=0.5"]
QUICK += ["emotion.epochs=1", "codes=none"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(out, small_sweep, work, monkeypatch):
    train = pipeline.Executor.train

    def start(*overrides, fails=lambda trial, folder: False):
        def failing(self, plan, folder, *others):
            train(self, plan, folder, *others)
            lost = [trial for trial in plan.trials.values() if fails(trial, folder)]
            for trial in lost:
                folder.withdraw(trial)
            return {trial.key: "no luck" for trial in lost}

        monkeypatch.setattr(pipeline.Executor, "train", failing)
        return pipeline.run("demo", out, [*small_sweep, *QUICK, *overrides])

    return start


def shown(out):
    paths = [*out.glob("*.*"), *out.glob("predictions/*"), *out.glob("models/*/*")]
    return {path: path.read_bytes() for path in paths if path.is_file() and path.stem != "attempt"}


def test_a_rerun_removes_only_its_own_outdated_files(run, out, tmp_path):
    run("seeds=[0, 1, 2]")
    tables, models = out / "predictions", out / "models"
    for name in "baseline-seed0-annotated.csv", "baseline-seed7.csv":
        shutil.copy(tables / "baseline-seed0.csv", tables / name)
    pd.read_csv(tables / "baseline-seed1.csv").assign(note="mine").to_csv(tables / "baseline-seed1.csv")
    (models / "baseline-seed2").symlink_to((models / "baseline-seed2").rename(tmp_path / "kept"))
    run()
    kept = {"baseline-seed0-annotated", "baseline-seed7", "baseline-seed1"}
    assert {path.stem for path in tables.iterdir()} == kept | {"baseline-seed0", "fair_speaker-seed0"}
    assert {path.name for path in models.iterdir()} == {
        "baseline-seed0",
        "fair_speaker-seed0",
        "baseline-seed2",
    }
    assert (tmp_path / "kept" / "model.safetensors").exists()


def test_predictions_with_a_column_in_their_middle_are_neither_replaced_nor_removed(run, out):
    run("seeds=[0, 1]")
    table = pd.read_csv(path := out / "predictions/baseline-seed1.csv")
    table.insert(1, "note", "mine")
    table.to_csv(path, index=False)
    with pytest.raises(UserError, match=f"{path.name} would be overwritten"):
        run("seeds=[0, 1]")
    run()
    assert "note" in pd.read_csv(path)


def test_a_table_that_the_user_has_added_to_is_never_replaced(run, out, work):
    run()
    write_report(RunFolder(out))
    for name in "trials.csv", "table2.csv", "predictions/baseline-seed0.csv":
        original = (out / name).read_bytes()
        pd.read_csv(out / name).assign(note="mine").to_csv(out / name, index=False)
        before, work.trials[:] = shown(out), []
        with pytest.raises(UserError, match=f"{name} would be overwritten"):
            run("emotion.epochs=2")
        assert shown(out) == before and not work.trials
        (out / name).write_bytes(original)
    (out / "table2.tex").write_text("My own table")
    with pytest.raises(UserError, match=r"table2\.tex would be overwritten"):
        write_report(RunFolder(out), force=True)


@pytest.mark.parametrize(
    ("overrides", "fails"),
    [
        ([], lambda trial, folder: True),
        ([], lambda trial, folder: trial.name == "baseline"),
        (["emotion.variants=fair_gender", "codes={methods: lsh, bits: 8}"], lambda t, _: t.kind == "emotion"),
        (["data.folds=3"], lambda trial, folder: True),
        (["data.folds=3"], lambda trial, folder: folder.path.name == "2"),
    ],
)
def test_a_failed_run_keeps_the_earlier_results_and_says_whose_they_are(overrides, fails, run, out, caplog):
    run()
    before = shown(out)
    with pytest.raises(TrialsFailed, match=r"no luck\nThe earlier results .* stay"):
        run("emotion.epochs=2", *overrides, fails=fails)
    assert shown(out) == before
    assert "failed" in set(pd.read_csv(out / "attempt.csv")["status"])
    assert find_bundle(out).parent == out / "models"
    for told in summary(RunFolder(out)), caplog.text:
        assert "are from an earlier run" in told and "of its trials failed" in told
    run("emotion.epochs=2")
    assert not list(out.glob("attempt.*")) and RunFolder(out).read_sweep().space["emotion"]["epochs"] == 2


def test_a_fold_with_earlier_results_is_never_pooled_with_new_ones(run, out):
    run("data.folds=3")
    before = shown(out), shown(out / "folds" / "2")
    with pytest.raises(TrialsFailed):
        run("data.folds=3", "emotion.epochs=2", fails=lambda trial, folder: folder.path.name == "2")
    assert (shown(out), shown(out / "folds" / "2")) == before


def test_a_failure_that_costs_no_result_lets_the_others_replace_the_earlier_ones(run, out):
    run()
    with pytest.raises(TrialsFailed, match=r"no luck$"):
        run("emotion.lambdas=[1, 2]", fails=lambda trial, folder: trial.params["lambda"] == 2)
    assert pd.read_csv(out / "trials.csv").query("selected")["lambda"].tolist() == [0, 1]


def test_the_report_tells_of_a_failed_run_only_until_one_succeeds(run, out):
    run()
    with pytest.raises(TrialsFailed):
        run("emotion.epochs=2", fails=lambda trial, folder: True)
    assert "from an earlier run" in write_report(RunFolder(out)).read_text()
    run()
    assert "from an earlier run" not in write_report(RunFolder(out)).read_text()


def test_extract_and_demo_spare_the_users_tables(out, small_corpus):
    for name, start in {
        "v1/skipped.csv": lambda: pipeline.extract(small_corpus, out),
        "synthetic-corpus/manifest.csv": lambda: pipeline.demo(out),
    }.items():
        (out / name).parent.mkdir(parents=True)
        (out / name).write_text("id,path,valence\n")
        with pytest.raises(UserError, match=f"{name} would be overwritten"):
            start()
