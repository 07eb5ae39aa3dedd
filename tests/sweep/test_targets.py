"""Any targets, categories and groups, from a manifest to predictions, on features that are given."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score
from typer.testing import CliRunner

from evenvoice import pipeline, prediction
from evenvoice.audit import audit
from evenvoice.cli import app
from evenvoice.corpora.scales import Scale
from evenvoice.dataset.labels import describe_targets
from evenvoice.dataset.settings import DataSettings
from evenvoice.errors import UserError
from evenvoice.report.page import write_report
from evenvoice.report.terminal import summary
from evenvoice.results.folder import RunFolder
from sweep.conftest import work as work_fixture
from toy_study import MOODS, study_clips, write_study, write_voices

pytestmark = pytest.mark.slow

PROBABILITIES = ["mood_prob_calm", "mood_prob_sad", "mood_prob_very_tense"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A run folder with every kind of variant, and its settings."""
    folder, (clips, features) = tmp_path_factory.mktemp("study"), study_clips()
    settings = write_study(folder, clips, features) | {
        "data.groups": ["Language", "age"],
        "data.speaker_embeddings": write_voices(folder / "voices.npz", clips),
        "emotion.variants": ["baseline", "fair_language", "fair_residual", "shrunk", "calibrated"],
        "emotion.lambdas": 2,
        "emotion.shares": 0.5,
        "emotion.fixed_share": 0.5,
    }
    with pytest.MonkeyPatch.context() as patch:
        work_fixture.__wrapped__(patch)
        trials = pipeline.run("default", folder / "run", settings)
    return folder, trials[trials["selected"]].set_index("variant"), settings


@pytest.fixture
def run(work, tmp_path):
    def run(clips, features, **overrides):
        given = {key.replace("__", "."): value for key, value in overrides.items()}
        return pipeline.run("default", tmp_path / "run", write_study(tmp_path, clips, features) | given)

    return run


def test_predictions_are_on_each_targets_own_scale_and_agree_with_the_figures(study):
    folder, chosen, _ = study
    table = pd.read_csv(folder / "run/predictions/baseline-seed0.csv")
    given = pd.read_csv(folder / "study.csv").set_index("id").loc[table["id"]]
    assert table["stress"].tolist() == given["stress"].tolist()
    assert (table["stress_pred"] - table["stress"]).abs().mean() < 5
    assert table[PROBABILITIES].sum(axis=1).tolist() == pytest.approx([1] * len(table), abs=1e-5)
    figures = chosen.loc["baseline"]
    assert figures["test/uar"] == pytest.approx(balanced_accuracy_score(table["mood"], table["mood_pred"]))
    assert figures["test/uar"] > 0.85
    assert figures["test/score"] == pytest.approx((figures["test/uar"] + figures["test/ccc/stress"]) / 2)
    assert figures["test/ccc"] == pytest.approx((figures["test/ccc/mood"] + figures["test/ccc/stress"]) / 2)


@pytest.mark.parametrize("variant", ["baseline", "fair_language", "shrunk", "calibrated"])
def test_the_audit_and_the_bundle_give_the_sweeps_figures(study, variant, tmp_path):
    folder, chosen, settings = study
    given = {
        key: settings[key]
        for key in ["data.features", "data.speaker_embeddings"][: 1 + (variant == "calibrated")]
    }
    clips = pd.read_csv(folder / "study.csv").query("split == 'test'")
    for _ in range(2):  # The second time replaces the first's file.
        prediction.predict(folder / f"run/models/{variant}-seed0", clips, tmp_path / "p.csv", given)
    for table in folder / f"run/predictions/{variant}-seed0.csv", tmp_path / "p.csv":
        found, figures = audit(table, min_clips=16), chosen.loc[variant]
        by_speaker = found.discrimination["speaker"]
        assert found.targets == ["stress", "mood"]
        for key, estimate in {
            "uar": found.uar["mean"],
            "recall/mood_sad": found.uar["mood_sad"],
            "ccc": found.ccc["mean"],
            "discrimination_speaker/mood_calm": by_speaker.predictions["mood_calm"],
            "discrimination_residual": by_speaker.residuals["mean"],
            "discrimination_language": found.discrimination["language"].predictions["mean"],
        }.items():
            assert estimate.value == pytest.approx(figures[f"test/{key}"], abs=1e-4), key


def test_the_report_shows_classes_and_groups(study):
    run = RunFolder(study[0] / "run")
    for force in True, True:  # Its own Table 2 is no file of the user's.
        page = write_report(run, force).read_text()
    for words in "Confusion matrix", "Recall by speaker", "Very tense", "discrimination by language":
        assert words in page
    table2 = pd.read_csv(run.path / "table2.csv").set_index("variant").loc["baseline"]
    for key in "uar", "uar/mood", "recall/mood_sad", "ccc", "discrimination_language/stress":
        assert table2[key] == pytest.approx(study[1].loc["baseline", f"test/{key}"], abs=1e-5)
    assert "takes each class of mood for" in summary(run)
    card = (run.path / "models/fair_language-seed0/README.md").read_text()
    assert "Test UAR" in card and "D by language" in card and "mood as one of calm, sad, Very tense" in card


def test_ages_are_banded_and_a_rerun_trains_nothing(study, work):
    folder, _, settings = study
    bands = sorted(RunFolder(folder / "run").read_clips()["age"].unique())
    assert bands == ["20 to 28", "30 to 38", "40 to 48", "50 to 58"]
    pipeline.run("default", folder / "run", settings)
    assert not work.trials


def test_each_group_adds_a_variant_that_evens_it_out(run, tmp_path):
    clips, features = study_clips()
    features[:, 0] = np.where(clips["language"] == "de", 1, -1)
    clips["stress"] += 10 * features[:, 0]
    emotion = {"epochs": 6, "lambdas": 4, "learning_rate": 0.005}
    settings = write_study(tmp_path, clips, features) | {"data.groups": "language", "data.targets": "stress"}
    counts = [
        pipeline.dry_run("default", settings | {"emotion": emotion} | more)
        for more in ({}, {"data.groups": None})
    ]
    assert counts[0].emotion_trials == counts[1].emotion_trials + 1
    trials = pipeline.run(
        "default",
        tmp_path / "run",
        settings | {"emotion": emotion | {"variants": ["baseline", "fair_language"]}},
    )
    plain, fair = trials["test/discrimination_language"]
    assert fair < 0.6 * plain


def test_a_rare_class_weighs_as_much_as_a_common_one(run):
    clips, features = study_clips()
    noisy = features + np.random.default_rng(1).normal(0, 4, features.shape)
    figures = run(clips, noisy, data__targets="code", data__categories="code").iloc[0]
    assert figures["test/recall/code_20"] > 0.5 and figures["test/recall/code_0"] < 0.9


def test_missing_labels_spellings_and_unknown_classes(run, tmp_path):
    clips, features = study_clips()
    clips.loc[::5, "mood"], clips.loc[1::5, "stress"] = "NA", np.nan
    clips.loc[2::20, "mood"] = clips["mood"].str.upper()
    clips.loc[clips.index[clips["split"] == "test"][:3], "mood"] = "bored"
    assert run(clips, features[:]).iloc[0]["test/uar"] > 0.8
    sweep = RunFolder(tmp_path / "run").read_sweep()
    assert set(sweep.classes["mood"]) == set(MOODS)
    assert "3 clips are not scored for mood: no training clip is bored." in sweep.notes


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"x": [0.31, 39.2, 99]}, Scale(0, 40)),
        ({"x": [1, 7, 3], "scale_of_x": "0 to 10"}, Scale(0, 10)),
        ({"x": [1, 5, 3], "scale_of_x": ["1 to 7", "1 to 5", None]}, Scale()),
        ({"valence": [0, 1, 0], "label_scale": ["1 to 5", "1 to 5", "1 to 7"]}, Scale(1, 5)),
        ({"valence": [0, 1, 0], "label_scale": ["1 to 5", "1 to 7", "1 to 7"]}, Scale()),
        ({"valence": [0, 1, 0]}, Scale()),
    ],
)
def test_the_scale_is_that_of_the_training_clips(columns, expected):
    clips = pd.DataFrame(columns | {"split": ["train", "train", "test"]})
    (target,), _ = describe_targets(clips, DataSettings(targets=clips.columns[0]))
    assert target.scale == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data__targets": "stres"}, "names 'stres', but no clip has"),
        ({"data__targets": "split"}, "another meaning"),
        ({"data__targets": None}, "name the columns to predict in data.targets"),
        ({"data__targets": "remark"}, "100 classes at most"),
        ({"data__groups": "race/ethnicity"}, "would divide the names"),
        ({"data__categories": "code"}, "not among data.targets"),
        ({"data__groups": "mood"}, "in both data.targets and data.groups"),
        ({"emotion__variants": "fair_language"}, r"add data.groups=\[language\]"),
        ({"emotion__head": "gru_transformer"}, "Use a pooled head"),
    ],
)
def test_a_mistake_is_refused_with_a_way_out(run, overrides, message):
    clips, features = study_clips()
    with pytest.raises(UserError, match=message):
        run(clips.assign(remark="about " + clips["id"], **{"race/ethnicity": "x"}), features, **overrides)


def test_a_model_of_features_takes_files_arrays_and_requests(study):
    folder, bundle = study[0], study[0] / "run/models/baseline-seed0"
    expected = pd.read_csv(folder / "run/predictions/baseline-seed0.csv")
    with np.load(folder / "features.npz") as stored:
        rows = pd.DataFrame(stored["embeddings"], stored["ids"]).loc[expected["id"]]
    served = mlflow.pyfunc.load_model(bundle).predict(pd.DataFrame({"features": rows.to_numpy().tolist()}))
    whole = prediction.predict(bundle, folder / "features.npz").set_index("id").loc[expected["id"]]
    for table in prediction.load_model(bundle).predict(rows), served, whole:
        assert table["mood_pred"].tolist() == expected["mood_pred"].tolist()
        assert table["stress_pred"].tolist() == pytest.approx(expected["stress_pred"].tolist(), abs=1e-3)
    printed = CliRunner().invoke(app, ["predict", str(bundle), str(folder / "features.npz")]).output
    assert "mood_prob_sad" in printed and "stress is on a scale of 0 to 40." in printed
    with pytest.raises(UserError, match=r"24 features a clip .* have 23"):
        prediction.load_model(bundle).predict(rows.iloc[:, 1:])
    with pytest.raises(UserError, match="reads no audio"):
        prediction.predict(bundle, folder / "clip.wav")


def test_clips_without_features_and_leaked_ones_are_listed(run, tmp_path):
    clips, features = study_clips()
    features[-1] = features[0]
    settings = write_study(tmp_path, clips, features)
    clips.replace({"id": {"s00-1": "other"}}).to_csv(tmp_path / "study.csv", index=False)
    pipeline.run("default", tmp_path / "run", settings)
    reasons = pd.read_csv(tmp_path / "run/skipped.csv").set_index("id")["reason"]
    assert "no row" in reasons["other"] and "train clip s00-0" in reasons["s19-599"]


def test_a_stated_scale_changes_no_label_for_a_model_whose_scale_is_a_guess(study):
    clips = pd.read_csv(study[0] / "study.csv").assign(scale_of_stress="0 to 100")
    table = prediction.predict(study[0] / "run", clips, None, {"data.features": study[0] / "features.npz"})
    assert table["stress"].tolist() == clips.sort_values("id")["stress"].tolist()


@pytest.mark.parametrize("layout", [{"sep": ",", "decimal": "."}, {"sep": ";", "decimal": ","}])
def test_features_may_be_a_table_as_opensmile_writes_it(run, tmp_path, layout):
    clips, features = study_clips()
    features[1], features[2, 3] = 0, np.nan
    table = pd.DataFrame(features).add_prefix("F0 mean ")
    table = table.assign(file="/audio/" + clips["id"] + ".wav", start="0 days", stress=clips["stress"])
    table.to_csv(path := tmp_path / "smile.csv", index=False, **layout)
    assert run(clips, np.ones_like(features), data__features=path)["test/uar"][0] > 0.8
    assert pd.read_csv(tmp_path / "run/skipped.csv")["id"].tolist() == ["s00-2"]
    expected = pd.read_csv(tmp_path / "run/predictions/baseline-seed0.csv").set_index("id")["stress_pred"]
    model, backwards = prediction.load_model(tmp_path / "run"), table.iloc[3:, ::-1]
    assert model.bundle.features == 24
    backwards.to_csv(path, index=False, **layout)
    from_file = prediction.predict(tmp_path / "run", [], None, {"data.features": path})
    for found in from_file, model.predict(backwards, ids=clips["id"][3:]):
        ratings = found.set_index("id")["stress_pred"][expected.index]
        assert ratings.tolist() == pytest.approx(expected.tolist(), abs=1e-3)
