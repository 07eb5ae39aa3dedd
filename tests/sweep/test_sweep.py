import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import soundfile

from evenvoice import pipeline
from evenvoice.config.completion import complete_space
from evenvoice.config.space import load_space
from evenvoice.corpora import manifest
from evenvoice.errors import UserError
from evenvoice.report.terminal import summary
from evenvoice.results.folder import RunFolder

pytestmark = pytest.mark.slow

POOLED = ["emotion.head=pooled", "codes=none"]


@pytest.fixture
def run(tmp_path, small_sweep, work):
    def start(*overrides, clips=None, out="out"):
        if clips is not None:
            clips.to_csv(tmp_path / "clips.csv", index=False)
            overrides = (f"data.manifest={tmp_path / 'clips.csv'}", *overrides)
        return pipeline.run("demo", tmp_path / out, [*small_sweep, *overrides])

    return start


def notes(tmp_path):
    return " ".join(RunFolder(tmp_path / "out").read_sweep().notes)


def test_validation_selects_one_setting_on_all_its_seeds(run, tmp_path):
    run("seeds=[0, 1]", "emotion.learning_rate=[0.001, 0.01]")
    trials = pd.read_csv(tmp_path / "out" / "trials.csv")
    for variant, rows in trials.groupby("variant"):
        means = rows.groupby(["lambda", "learning_rate"]).mean(numeric_only=True)
        ccc = means["valid/ccc"]
        eligible = means[ccc >= ccc.max() - 0.1 * abs(ccc.max())]
        groups = variant.removeprefix("fair_")
        best = ccc.idxmax() if variant == "baseline" else eligible[f"valid/discrimination_{groups}"].idxmin()
        assert means["selected"].to_dict() == {setting: setting == best for setting in means.index}
    for _, rows in trials.groupby(["method", "bits"]):
        assert sorted(rows.loc[rows["selected"], "seed"]) == [0, 1]
        best = rows.groupby("train_bits", dropna=False)["valid/top1"].mean().max()
        assert rows.loc[rows["selected"], "valid/top1"].mean() == pytest.approx(best)


def test_a_test_label_cannot_affect_what_is_selected(run, clips):
    settings = [*POOLED, "emotion.variants=[baseline, fair_speaker, shrunk, calibrated]"]
    honest = run(*settings)
    is_test = clips["split"] == "test"
    clips.loc[is_test, ["valence", "arousal", "dominance"]] = np.random.default_rng(0).uniform(
        -1, 1, (is_test.sum(), 3)
    )
    changed = run(*settings, clips=clips, out="changed")
    blind = ["variant", "lambda", "share", "scale", "selected", "chosen_epoch", *honest.filter(like="valid/")]
    pd.testing.assert_frame_equal(honest[blind], changed[blind])
    assert (honest["test/ccc"] != changed["test/ccc"]).all()
    assert honest.groupby("variant")["selected"].sum().eq(1).all()


def test_the_order_of_the_manifests_rows_changes_nothing(run, clips):
    plain, shuffled = run(), run(clips=clips.sample(frac=1, random_state=0), out="shuffled")
    untimed = [name for name in plain if not name.startswith("speed/")]
    pd.testing.assert_frame_equal(plain[untimed], shuffled[untimed])


def test_a_reused_folder_trains_only_new_trials_and_never_mixes_in_old_ones(run, work):
    first = run(*POOLED)
    wider = run(*POOLED, "emotion.lambdas=[0.1, 0.5, 2]")
    assert ({trial.lambda_ for trial in work.trials}, work.shards) == ({2}, [])
    assert set(first["trial"]) < set(wider["trial"])
    assert not set(first["trial"]) & set(run(*POOLED, "emotion.epochs=2")["trial"])
    pd.testing.assert_frame_equal(run(*POOLED), first)
    assert not work.trials


def test_the_saved_predictions_give_the_tables_figures(run, tmp_path):
    baseline = run(*POOLED).set_index("variant").loc["baseline"]
    table = pd.read_csv(tmp_path / "out" / "predictions" / "baseline-seed0.csv")
    offsets = table.groupby("speaker")["arousal_pred"].mean() - table["arousal_pred"].mean()
    assert 2 * offsets.abs().mean() == pytest.approx(
        baseline["test/discrimination_speaker/arousal"], abs=1e-6
    )


def test_a_corpus_without_speakers_or_gender_runs_what_it_can(run, clips, tmp_path):
    variants = "emotion.variants=[baseline, fair_gender, fair_speaker, fair_cluster, fair_residual]"
    trials = run(variants, clips=clips.drop(columns=["speaker", "gender", "dominance"]))
    assert set(trials["variant"]) == {"baseline", "fair_cluster", "fair_residual"}
    assert set(trials["groups"].dropna()) == {"cluster"}
    for reason in (
        "fair_gender: the corpus has no gender",
        "fair_speaker: the corpus has no speaker",
        "Codes are left",
    ):
        assert reason in notes(tmp_path)


def test_groups_that_are_too_small_are_named(run, tmp_path):
    assert set(run(*POOLED, "emotion.min_group_clips=9")["variant"]) == {"baseline", "fair_gender"}
    assert "fewer than two speaker groups of at least 9 clips" in notes(tmp_path)
    assert "by speaker leaves out 4 of 4 groups" in notes(tmp_path)


def test_a_speaker_in_two_splits_is_refused_unless_it_is_meant(run, clips, work):
    clips.loc[0, "split"] = "test"
    with pytest.raises(UserError, match=r"synthetic00.*data.shared_speakers"):
        run(clips=clips)
    assert not work.trials
    assert len(run(*POOLED, "data.shared_speakers=true", clips=clips)) == 5


def test_given_embeddings_are_matched_by_id_and_alone_run_only_codes(run, clips, tmp_path):
    clips, path = clips.sample(frac=1, random_state=0), tmp_path / "given.npz"
    vectors = pd.get_dummies(clips["speaker"]).to_numpy(float) + np.random.default_rng(0).normal(
        0, 0.01, (96, 12)
    )
    names = {f"{name}s": clips[name].to_numpy(str) for name in ("id", "speaker", "split")}
    np.savez(path, embeddings=vectors, **names)
    given = [f"data.speaker_embeddings={path}", "codes.methods=dense", "encoder.speaker=/no/such/model"]
    assert run(*given).set_index("method").loc["dense", "test/top1"].tolist() == [1, 1]
    assert set(run(*given, "data.manifest=none", out="alone")["kind"]) == {"codes"}
    clips.loc[0, "id"] = "stranger"
    with pytest.raises(UserError, match=r"no embedding for 1 .*'stranger'"):
        run(*given, clips=clips)


def test_a_dry_run_counts_the_trials_and_writes_nothing(run, small_sweep, tmp_path):
    variants = "emotion.variants=[baseline, fair_speaker, shrunk, calibrated]"
    needs = pipeline.dry_run("demo", [*small_sweep, variants, f"store.path={tmp_path / 'store'}"])
    assert not list(tmp_path.iterdir())
    assert needs.clips_to_extract == 96
    assert run(variants)["kind"].value_counts().to_dict() == {
        "emotion": needs.emotion_trials,
        "codes": needs.code_trials,
    }


def test_a_dry_run_says_nothing_of_clusters_that_are_not_found_yet(small_sweep):
    notes = pipeline.dry_run("demo", [*small_sweep, "emotion.min_group_clips=30"]).notes
    assert any("fewer than two speaker groups" in note for note in notes)
    assert not any("cluster" in note for note in notes)


def test_folds_share_one_reading_of_the_manifest(small_sweep):
    with mock.patch.object(manifest, "read_table", wraps=manifest.read_table) as read_table:
        pipeline.dry_run("demo", [*small_sweep, "data.folds=3"])
    assert read_table.call_count == 1


def test_a_second_job_in_one_run_folder_is_refused(run, tmp_path):
    with RunFolder(tmp_path / "out").locked(), pytest.raises(UserError, match="Another job is using"):
        run()


def test_a_changed_label_or_recording_trains_anew(run, clips, tmp_path):
    keys = set(run(*POOLED, clips=clips)["trial"])
    clips.loc[0, "valence"] = 0.123
    keys |= set(run(*POOLED, clips=clips)["trial"])
    wave, rate = soundfile.read(clips.loc[0, "path"])
    clips.loc[0, "path"] = tmp_path / "reversed.wav"
    soundfile.write(tmp_path / "reversed.wav", wave[::-1], rate)
    assert len(keys | set(run(*POOLED, clips=clips)["trial"])) == 15


def test_an_interrupted_run_leaves_no_earlier_results_as_its_own(run, tmp_path, monkeypatch):
    trials, folder = run(*POOLED), RunFolder(tmp_path / "out")
    monkeypatch.setattr(pipeline.Executor, "train", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        run(*POOLED, "emotion.epochs=2")
    assert folder.read_sweep().space["emotion"]["epochs"] == 3
    assert pd.read_csv(folder.path / "trials.csv")["trial"].tolist() == trials["trial"].tolist()
    assert re.match("The models and tables in out are from an earlier run.* not finished", summary(folder))


def test_a_run_overwrites_no_file_of_the_users(run, clips, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "trials.csv").write_text("mine")
    with pytest.raises(UserError, match=r"would overwrite .*trials.csv"):
        run(out="mine")
    with pytest.raises(UserError, match="is a file"):
        run(out="mine/trials.csv")
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["mine"]
    run(*POOLED)
    clips.astype({"path": str}).to_parquet(tmp_path / "out" / "clips.parquet")
    with pytest.raises(UserError, match=r"would overwrite .*clips.parquet"):
        run(f"data.manifest={tmp_path / 'out' / 'clips.parquet'}")


def test_training_audio_is_never_scored_as_a_test_clip(run, clips, tmp_path):
    test, train = (clips.index[clips["split"] == split] for split in ("test", "train"))
    clips.loc[test[0], "path"] = clips.loc[train[0], "path"]
    run(*POOLED, clips=clips)
    (skipped,) = pd.read_csv(tmp_path / "out" / "skipped.csv").itertuples()
    assert (skipped.id, skipped.reason.split()[-1]) == tuple(clips["id"][[test[0], train[0]]])
    clips.loc[test, "path"] = clips["path"][train[: len(test)]].to_numpy()
    with pytest.raises(UserError, match="same audio as the train clip"):
        run(*POOLED, clips=clips)


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        (["Train ", "TEST"] * 20, "5 speakers have clips in more than one"),
        (["train", "Dev"] * 20, "5 speakers have clips in more than one"),
        (["train", "eval"] * 20, "'eval' is not known"),
    ],
)
def test_a_file_of_embeddings_is_checked_like_a_manifest(splits, message, run, tmp_path):
    path, rows = tmp_path / "given.npz", np.arange(40)
    np.savez(path, ids=rows, speakers=rows // 8, splits=splits, embeddings=np.eye(40))
    with pytest.raises(UserError, match=message):
        run("data.manifest=none", f"data.speaker_embeddings={path}")


def test_a_constant_or_absent_target_is_left_out(run, clips, tmp_path):
    clips.loc[clips["split"] == "valid", "valence"] = 0
    clips.loc[clips["split"] == "test", "dominance"] = np.nan
    trials = run(*POOLED, clips=clips)
    assert trials["test/ccc"].equals(trials["test/ccc/arousal"])
    assert "valence: it is constant or empty in the valid split" in notes(tmp_path)
    assert "dominance: it is constant or empty in the test split" in notes(tmp_path)


def test_a_corpus_that_supports_no_trial_is_refused_before_extraction(run, clips, work, tmp_path):
    with pytest.raises(UserError, match=r"nothing to train.\n.*no `split` column"):
        run(f"store.path={tmp_path / 'store'}", clips=clips.drop(columns="split"))
    assert not work.shards


def test_a_manifests_own_cluster_column_is_no_pseudo_speaker(run, clips, tmp_path):
    variants = "emotion.variants=[baseline, fair_cluster, calibrated]"
    trials = run(*POOLED, variants, "encoder.speaker=none", clips=clips.assign(cluster=clips["gender"]))
    assert set(trials["variant"]) == {"baseline"}
    assert "manifest_cluster" in pd.read_csv(tmp_path / "out" / "predictions" / "baseline-seed0.csv")


def test_clusters_stand_in_where_too_few_speakers_are_known(run, clips):
    clips["speaker"] = clips["speaker"].where(clips["split"] == "train")
    trials = run(*POOLED, "emotion.variants=[baseline, fair_residual, calibrated]", clips=clips)
    assert trials.groupby("variant")["groups"].first().dropna().tolist() == ["cluster", "cluster"]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([40, 40, 9], 32),
        ([40, 25, 25], 16),
        ([9, 9], 8),
        ([3] * 5, 32),
        ([200] * 14 + [25] * 4, 16),
        ([200] * 17 + [25], 16),
        ([200] * 14 + [12] * 4, 8),
        ([40] * 100 + [25] * 2 + [10] * 5 + [1] * 200, 32),
    ],
)
def test_a_small_study_gets_a_smaller_least_group_unless_one_is_given(sizes, expected, tmp_path):
    speakers = np.repeat(range(len(sizes)), sizes)
    clips = pd.DataFrame({"id": range(len(speakers)), "path": "x", "speaker": speakers, "valence": 0.5})
    clips.to_csv(path := tmp_path / "clips.csv", index=False)
    for name, least in ("default", expected), ("paper", 32):
        fitted, _ = complete_space(load_space(name, {"data.manifest": path}), clips)
        assert fitted.emotion.min_group_clips == least


def test_the_least_group_follows_the_test_speakers_and_each_targets_labels(tmp_path):
    speakers = np.repeat(range(100), 40)
    clips = pd.DataFrame({"id": np.arange(4000).astype(str), "path": "x", "speaker": speakers.astype(str)})
    clips = clips.assign(valence=0.5, arousal=0.5, split=np.where(speakers < 5, "test", "train"))
    clips[15:200].to_csv(tmp_path / "other.csv", index=False)

    def least(clips, *overrides):
        space = load_space("default", ["data.manifest=clips.csv", *overrides])
        return complete_space(space, clips)[0].emotion.min_group_clips

    assert least(clips) == least(clips[:-15]) == 32
    assert least(clips[15:]) == least(clips.assign(arousal=clips["arousal"][15:])) == 16
    assert least(clips, f"data.test_manifest={tmp_path / 'other.csv'}") == 16
    within_speakers = clips.assign(split=["train", "test"] * 2000)
    assert (least(within_speakers), least(within_speakers, "data.folds=5")) == (16, 32)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("encoder.speaker=none", "the corpus has no speaker embeddings"),
        ("emotion.min_group_clips=30", "fewer than two cluster groups of at least 30 clips"),
    ],
)
def test_a_dry_run_names_each_variant_that_it_leaves_out(setting, cause, small_sweep):
    variants = ["emotion.variants=[baseline, fair_cluster, calibrated]", "codes.methods=[lsh, rabitq]"]
    needs = pipeline.dry_run("demo", [*small_sweep, *variants, setting])
    said = " ".join(note for note in needs.notes if "left out" in note.lower())
    assert needs.emotion_trials == 1
    assert all(words in said for words in ("fair_cluster", "calibrated", cause))
    assert "rabitq" in said or "Codes are left out" in said
