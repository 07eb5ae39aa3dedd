"""Missing labels, named test sets, other corpora and cross-validation."""

import numpy as np
import pandas as pd
import pytest

from evenvoice import pipeline
from evenvoice.audit import audit
from evenvoice.errors import UserError
from evenvoice.metrics.agreement import ccc
from evenvoice.report.page import write_report
from evenvoice.report.terminal import summary
from evenvoice.sweep.folder import RunFolder
from evenvoice.sweep.folds import pooled_folds
from evenvoice.sweep.held_out import fold_names, in_fold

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
    assert trials.filter(regex="^(test|valid)/").notna().all(axis=None)
    assert trials.groupby("variant")["selected"].sum().eq(1).all()
    table, baseline = predictions(tmp_path / "out"), trials.set_index("variant").loc["baseline"]
    assert len(table) == (clips["split"] == "test").sum()
    known = table.dropna(subset="valence")
    assert baseline["test/ccc/valence"] == pytest.approx(ccc(known["valence"], known["valence_pred"]))
    audited = audit(tmp_path / "out" / "predictions" / "baseline-seed0.csv", min_clips=4)
    by_speaker = audited.discrimination["speaker"]
    assert baseline["test/discrimination_speaker"] == pytest.approx(by_speaker.predictions["mean"].value)
    assert baseline["test/discrimination_residual"] == pytest.approx(by_speaker.residuals["mean"].value)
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
    folds = pooled_folds(top, top.read_sweep())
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
    assert [fold.path.name for fold in pooled_folds(top, top.read_sweep())] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.folds=2"], "from 3 to 100 folds"),
        (["data.folds=13"], "13 folds from 12 values"),
        (["data.folds=room"], "needs a column 'room'"),
        (["data.folds=take"], "more than one of train, valid and test"),
        (["data.folds=3", "data.fold=4"], "the folds are 1, 2, 3"),
        (["data.folds=3", "data.test_manifest=x.csv"], "give one of them"),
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
