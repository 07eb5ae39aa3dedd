import numpy as np
import pandas as pd
import pytest

from evenvoice import pipeline
from evenvoice.errors import UserError
from evenvoice.sweep.folder import RunFolder

POOLED = ["emotion.head=pooled", "codes=none"]


@pytest.fixture
def clips(small_corpus):
    manifest = pd.read_csv(small_corpus)
    return manifest.assign(path=[small_corpus.parent / path for path in manifest["path"]])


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
    pd.testing.assert_frame_equal(run(), run(clips=clips.sample(frac=1, random_state=0), out="shuffled"))


def test_a_reused_folder_trains_only_new_trials_and_never_mixes_in_old_ones(run, work):
    first = run(*POOLED)
    wider = run(*POOLED, "emotion.lambdas=[0.1, 0.5, 2]")
    assert ({trial.penalty for trial in work.trials}, work.shards) == ({2}, [])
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


def test_a_second_job_in_one_run_folder_is_refused(run, tmp_path):
    with RunFolder(tmp_path / "out").locked(), pytest.raises(UserError, match="Another job is using"):
        run()
