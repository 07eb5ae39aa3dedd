"""Missing labels, named test sets, other corpora and cross-validation."""

import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from evenvoice import pipeline
from evenvoice.audit import audit
from evenvoice.dataset.held_out import fold_names, in_fold, with_test_corpora
from evenvoice.dataset.settings import DataSettings
from evenvoice.errors import TrialsFailed, UserError
from evenvoice.metrics.agreement import ccc
from evenvoice.report.page import write_report
from evenvoice.report.terminal import summary
from evenvoice.results.folder import RunFolder

pytestmark = pytest.mark.slow

TARGETS = ["valence", "arousal", "dominance"]


@pytest.fixture
def run(tmp_path, small_sweep, work):
    def start(clips, *overrides, call=lambda overrides: pipeline.run("demo", tmp_path / "out", overrides)):
        clips.to_csv(tmp_path / "clips.csv", index=False)
        given = [f"data.manifest={tmp_path / 'clips.csv'}", "emotion.head=pooled", "codes=none"]
        return call([*small_sweep, *given, *overrides])

    return start


def predictions(folder, variant="baseline"):
    return pd.read_csv(folder / "predictions" / f"{variant}-seed0.csv", dtype={"test_set": str})


def test_a_clip_without_one_label_counts_for_its_others(run, clips, tmp_path):
    clips[TARGETS] = clips[TARGETS].mask(np.random.default_rng(0).random((96, 3)) < [0.3, 0, 0.1])
    variants = "emotion.variants=[baseline, fair_speaker, fair_residual, group_dro, calibrated]"
    trials = run(clips, variants)
    figures = trials.filter(regex="^(test|valid)/")
    only_calibrated = figures.filter(regex="(clip|voice)_error")
    assert figures.drop(columns=only_calibrated).notna().all(axis=None)
    assert only_calibrated[trials["selected"] & (trials["variant"] == "calibrated")].notna().all(axis=None)
    assert trials.groupby("variant")["selected"].sum().eq(1).all()
    table, baseline = predictions(tmp_path / "out"), trials.set_index("variant").loc["baseline"]
    assert len(table) == (clips["split"] == "test").sum()
    known = table.dropna(subset="valence")
    assert baseline["test/ccc/valence"] == pytest.approx(ccc(known["valence"], known["valence_pred"]))
    audited = audit(tmp_path / "out" / "predictions" / "baseline-seed0.csv", min_clips=4)
    by_speaker = audited.discrimination["speaker"]
    assert baseline["test/discrimination_speaker"] == pytest.approx(by_speaker.predictions["mean"].value)
    assert baseline["test/discrimination_residual"] == pytest.approx(by_speaker.residuals["mean"].value)
    floor = by_speaker.residual_floor["mean"].value
    assert baseline["test/discrimination_residual_floor"] == pytest.approx(floor)
    assert baseline["test/spread"] == pytest.approx(audited.spread["mean"].value)
    assert (
        f"{clips['valence'].isna().sum()} clips lack valence"
        in write_report(RunFolder(tmp_path / "out")).read_text()
    )


def test_named_test_sets_are_scored_apart_and_pooled(run, clips, tmp_path):
    tested = clips.loc[clips["split"] == "test", "speaker"].unique()
    clips["test_set"] = np.where(clips["speaker"].isin(tested[:2]), "Test1", "<new (b)>")
    baseline = run(clips).set_index("variant").loc["baseline"]
    table = predictions(tmp_path / "out")
    for key, own in {"": table, **{f"{name}/": own for name, own in table.groupby("test_set")}}.items():
        assert baseline[f"test/{key}ccc/arousal"] == pytest.approx(ccc(own["arousal"], own["arousal_pred"]))
    assert not baseline.filter(like="valid/Test1").size
    folder = RunFolder(tmp_path / "out")
    assert "Test1" in write_report(folder).read_text() and "_new_b_" in summary(folder)
    exported = pd.read_csv(folder.path / "table2.csv").query("variant == 'baseline'")
    assert exported["ccc"].tolist() == pytest.approx(
        [baseline[f"test/{key}ccc"] for key in ("", "Test1/", "_new_b_/")]
    )


def test_another_corpus_takes_the_place_of_the_test_split(run, clips, tmp_path):
    own = run(clips)
    is_test = clips["split"] == "test"
    foreign = clips[is_test].drop(columns="split").assign(id=clips["id"][~is_test].to_numpy()[:32])
    foreign[:16].to_csv(tmp_path / "first.csv", index=False)
    foreign[16:].to_csv(tmp_path / "second.csv", index=False)
    crossed = run(clips, f"data.test_manifest=[{tmp_path / 'first.csv'}, {tmp_path / 'second.csv'}]")
    pd.testing.assert_frame_equal(crossed.filter(like="valid/"), own.filter(like="valid/"))
    np.testing.assert_allclose(crossed["test/ccc"], own["test/ccc"], rtol=1e-4)
    assert predictions(tmp_path / "out")["test_set"].value_counts().to_dict() == {"first": 16, "second": 16}
    foreign.assign(speaker=clips["speaker"][0]).to_csv(tmp_path / "leak.csv", index=False)
    with pytest.raises(UserError, match="more than one of train, valid and test"):
        run(clips, f"data.test_manifest={tmp_path / 'leak.csv'}")


@pytest.mark.parametrize("folds", [3, 5, 12, "speaker"])
def test_each_speaker_is_tested_once_and_never_trained_on_in_that_fold(folds, clips):
    clips.loc[0, "speaker"] = None
    splits = {name: in_fold(clips, folds, name)["split"] for name in fold_names(clips, folds)}
    assert sum(split == "test" for split in splits.values()).tolist() == [0] + [1] * 95
    for name, split in splits.items():
        assert split.groupby(clips["speaker"]).nunique().eq(1).all()
        assert set(split.dropna()) == {"train", "valid", "test"}
        assert in_fold(clips[::-1], folds, name)["split"].sort_index().equals(split)
        genders = clips[split == "test"].groupby("gender")["speaker"].nunique()
        assert genders.max() - genders.min() <= 1


def test_cross_validation_pools_what_each_folds_validation_chose(run, clips, work, tmp_path):
    clips = clips.drop(columns="split").assign(session=[f"Ses {n // 24}" for n in range(96)])
    settings = ["data.folds=session", "emotion.variants=[baseline, fair_speaker, calibrated]"]
    settings += ["codes.methods=lsh", "codes.bits=8"]
    needs = run(clips, *settings, call=lambda overrides: pipeline.dry_run("demo", overrides))
    trials, top = run(clips, *settings), RunFolder(tmp_path / "out")
    folds = top.folds()
    by_fold = {fold.path.name: pd.read_csv(fold.path / "trials.csv") for fold in folds}
    assert list(by_fold) == ["Ses_0", "Ses_1", "Ses_2", "Ses_3"]
    assert needs.emotion_trials + needs.code_trials == sum(map(len, by_fold.values()))
    table, fair = predictions(top.path, "fair_speaker"), trials.set_index("variant").loc["fair_speaker"]
    assert sorted(table["id"]) == sorted(clips["id"])
    assert fair["test/ccc/valence"] == pytest.approx(ccc(table["valence"], table["valence_pred"]))
    for name, own in by_fold.items():
        chosen = own.query("selected and variant == 'fair_speaker'")
        assert fair[f"test/{name}/ccc"] == pytest.approx(chosen["test/ccc"].item())
    top1 = [own.query("selected and method == 'lsh'")["test/top1"].item() for own in by_fold.values()]
    assert trials.query("method == 'lsh'")["test/top1"].item() == pytest.approx(np.mean(top1))
    assert "Ses_3" in write_report(top).read_text() and "4 folds" in summary(top)

    pd.testing.assert_frame_equal(run(clips, *settings), trials)
    assert not work.trials
    run(clips, "data.folds=3")
    assert [fold.path.name for fold in top.folds()] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.folds=1"], "from 2 to 100 folds"),
        (["data.folds=13"], "13 folds from 12 values"),
        (["data.folds=room"], "needs a column 'room'"),
        (["data.folds=take"], "more than one of train, valid and test"),
        (["data.folds=3", "data.fold=4"], "the folds are 1, 2, 3"),
        (["data.folds=alike"], "differ only in letter case"),
    ],
)
def test_folds_that_cannot_work_are_refused_before_any_work(overrides, message, run, clips, tmp_path):
    with pytest.raises(UserError, match=message):
        run(clips.assign(take=np.arange(96) % 4, alike=list("aAbc") * 24), *overrides)
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_test_set_may_lack_a_target_or_hold_one_clip(run, clips, tmp_path):
    tested = clips.index[clips["split"] == "test"]
    clips["test_set"] = pd.Series(["one"] + ["partial"] * 15 + ["whole"] * 16, tested)
    clips.loc[clips["test_set"] == "partial", "valence"] = np.nan
    baseline = run(clips).set_index("variant").loc["baseline"]
    assert baseline[["test/partial/ccc/valence", "test/one/discrimination_speaker"]].isna().all()
    assert baseline[["test/partial/ccc/arousal", "test/whole/ccc", "test/ccc"]].notna().all()
    assert "partial" in write_report(RunFolder(tmp_path / "out")).read_text()


def test_only_another_corpuss_test_clips_are_taken_and_its_ids_are_kept_apart(clips, tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path in paths:
        clips.assign(path=f"/{path.stem}/" + clips["id"]).to_csv(path, index=False)
    joined = with_test_corpora(clips, DataSettings(manifest="own.csv", test_manifest=paths))
    tested = joined[joined["split"] == "test"]
    assert (len(joined), len(tested), tested["speaker"].nunique()) == (128, 64, 8)
    assert joined["id"].is_unique and set(tested["path"].str[:3]) == {"/a/", "/b/"}
    with pytest.raises(UserError, match="rows cannot be told apart"):
        with_test_corpora(clips, DataSettings(manifest="own.csv", test_manifest=paths[0], features="f.npz"))


def test_shared_speakers_never_excuse_the_same_audio(run, clips, tmp_path):
    clips.query("split == 'train'").drop(columns="split").to_csv(tmp_path / "same.csv", index=False)
    with pytest.raises(UserError, match="same audio as the train clip"):
        run(clips, f"data.test_manifest={tmp_path / 'same.csv'}", "data.shared_speakers=true")


def test_a_test_sets_calibrated_figures_do_not_depend_on_another_set(run, clips):
    settings = [
        "emotion.variants=[baseline, calibrated]",
        "emotion.shares=1",
        "emotion.fixed_share=1",
        "clustering.min_cluster_size=3",
    ]
    tested = clips.loc[clips["split"] == "test", "speaker"].unique()
    clips["test_set"] = np.where(clips["speaker"].isin(tested[:3]), "a", "b")
    both, alone = run(clips, *settings), run(clips[clips["speaker"] != tested[3]], *settings)
    assert both["test/a/ccc"].tolist() == pytest.approx(alone["test/ccc"].tolist(), abs=1e-5)
    assert both["test/a/ccc"].nunique() == 2


def test_folds_keep_retrieval_clips_and_spellings_of_one_speaker_as_they_are(clips):
    clips.loc[:7, "split"] = ["enroll"] * 3 + ["query"] * 5
    voices = clips["speaker"].copy()
    clips.loc[::2, "speaker"] = voices.str.upper()
    for name in fold_names(clips, 11):
        split = in_fold(clips, 11, name)["split"]
        assert split[:8].equals(clips["split"][:8])
        assert voices[8:].groupby(split).nunique().to_dict() == {"test": 1, "train": 8, "valid": 2}


def test_pooling_keeps_seeds_targets_and_clusters_apart(run, clips, tmp_path):
    clips["Recording Session"] = np.arange(96) // 16
    clips.loc[clips["Recording Session"] == 0, "valence"] = np.nan
    settings = ["data.folds=Recording Session", "seeds=[0, 1]", "emotion.variants=[baseline, fair_speaker]"]
    trials = run(clips, *settings).set_index(["variant", "seed"])
    assert len(trials) == 4 and trials.index.is_unique and "test/ccc/valence" not in trials
    folds = pd.concat(pd.read_csv(path) for path in sorted(tmp_path.glob("out/folds/*/trials.csv")))
    chosen = folds.query("selected and variant == 'fair_speaker' and seed == 1")
    assert chosen["test/ccc/valence"].notna().sum() == 4
    pooled = trials.loc["fair_speaker", 1]
    assert pooled.filter(regex=r"\d/ccc/arousal").tolist() == pytest.approx(
        chosen["test/ccc/arousal"].tolist()
    )
    assert pd.isna(pooled["lambda"]) == (chosen["lambda"].nunique() > 1)
    assert predictions(tmp_path / "out").groupby("cluster")["test_set"].nunique().eq(1).all()


@pytest.mark.parametrize("failing", [["fair_speaker"], ["baseline", "fair_speaker"]])
def test_what_fails_in_one_fold_is_named_and_not_pooled(failing, run, clips, tmp_path, monkeypatch):
    train = pipeline.Executor.train

    def fail_in_fold_2(self, plan, folder, *others):
        lost = [trial for trial in plan.trials.values() if trial.params["variant"] in failing]
        train(self, plan, folder, *others)
        for trial in lost * (folder.path.name == "2"):
            folder.withdraw(trial)
        return {trial.key: "no luck" for trial in lost if folder.path.name == "2"}

    monkeypatch.setattr(pipeline.Executor, "train", fail_in_fold_2)
    with pytest.raises(TrialsFailed, match="no luck"):
        run(clips, "data.folds=3", "emotion.variants=[baseline, fair_speaker]")
    top = RunFolder(tmp_path / "out")
    assert len(pd.read_csv(top.path / "trials.csv")) == 2 - len(failing)
    for told in summary(top), write_report(top).read_text():
        assert "Left out fair_speaker" in told and f"Fold 2: {1 + len(failing)} trials failed" in told


def test_a_fold_without_labels_is_refused_before_any_work(run, clips):
    clips["session"] = np.arange(96) // 24
    clips.loc[clips["session"] == 3, TARGETS] = np.nan
    with pytest.raises(UserError, match="Fold 2 cannot train or test"):
        run(clips, "data.folds=session", "codes.methods=lsh")


def test_an_interrupted_cross_validation_shows_no_earlier_result_as_its_own(
    run, clips, tmp_path, monkeypatch
):
    run(clips)
    top = RunFolder(tmp_path / "out")
    earlier = summary(top)
    monkeypatch.setattr(pipeline.Executor, "train", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        run(clips, "data.folds=3")
    note, rest = summary(top).split("\n", 1)
    assert "from an earlier run" in note and rest.strip() == earlier
    shutil.rmtree(top.path)
    with pytest.raises(KeyboardInterrupt):
        run(clips, "data.folds=3")
    assert summary(top) == "The cross-validation has not finished."


def test_a_variant_that_one_fold_cannot_have_is_kept_for_the_others(run, clips, tmp_path, caplog):
    clips["session"] = np.arange(96) // 24
    clips.loc[clips["session"] == 2, "gender"] = "female"
    settings = ["data.folds=session", "emotion.variants=[baseline, fair_gender]"]
    needs = run(clips, *settings, call=lambda overrides: pipeline.dry_run("demo", overrides))
    trials, top = run(clips, *settings).set_index("variant"), RunFolder(tmp_path / "out")
    for told in " ".join(needs.notes), caplog.text, summary(top), write_report(top).read_text():
        assert "Fold 1: Left out fair_gender: the valid split has fewer than two gender groups" in told
        assert "Only fold 0, 2, 3 can score fair_gender" in told and "No setting of" not in told
    fair, own = trials.loc["fair_gender"], pd.read_csv(top.fold("3").path / "trials.csv").query("selected")
    assert fair[["test/ccc", "test/1/ccc"]].isna().all() and fair["folds"] == 3
    assert fair["test/3/ccc"] == pytest.approx(own.set_index("variant").loc["fair_gender", "test/ccc"])
    exported = pd.read_csv(top.path / "table2.csv").query("variant == 'fair_gender'")
    assert exported["test_set"].tolist() == [0, 2, 3]
    assert set(predictions(top.path, "fair_gender")["test_set"]) == {"0", "2", "3"}


def test_folds_count_towards_the_limit_on_trials(run, clips):
    with pytest.raises(UserError, match=r"120,000 trials in its 12 folds, and the limit is 100,000"):
        run(clips, "data.folds=speaker", f"seeds={list(range(2000))}")
