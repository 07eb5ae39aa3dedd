"""The models that a cross-validation trains on all its folds, and manifests that lack a split."""

from statistics import median_high

import numpy as np
import pandas as pd
import pytest

from evenvoice import pipeline, prediction
from evenvoice.audit import audit
from evenvoice.bundles.format import read_description
from evenvoice.emotion.space import EmotionSpace, EmotionTrial
from evenvoice.errors import TrialsFailed
from evenvoice.report.page import write_report
from evenvoice.report.terminal import summary
from evenvoice.results.folder import RunFolder
from evenvoice.runtime.executor import Executor
from evenvoice.sweep.final import most_central
from toy_study import study_clips, write_study, write_voices

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("work")]


@pytest.fixture
def two_corpora(tmp_path):
    """The settings of a study, and the clips of another whose features are in the same file."""
    (clips, features), (other, more) = study_clips(), study_clips(8, seed=1, prefix="o")
    both = pd.concat([clips, other])
    settings = write_study(tmp_path, both, np.vstack([features, more]))
    clips.to_csv(tmp_path / "study.csv", index=False)
    other.drop(columns="split").to_csv(tmp_path / "other.csv", index=False)
    return settings | {"data.speaker_embeddings": write_voices(tmp_path / "voices.npz", both)}


def test_the_final_models_have_what_the_folds_found_and_are_tested_on_another_corpus(
    two_corpora, tmp_path, work
):
    variants = ["baseline", "fair_speaker", "shrunk", "calibrated"]
    settings = two_corpora | {"data.folds": 3, "data.test_manifest": tmp_path / "other.csv"}
    settings |= {"emotion.variants": variants, "emotion.lambdas": [0.1, 0.5, 2]}
    pooled = pipeline.run("default", run := tmp_path / "run", settings).set_index("variant")
    folds = pd.concat(map(pd.read_csv, run.glob("folds/*/trials.csv"))).query("selected").groupby("variant")
    bundles = {name: read_description(run / f"models/{name}-seed0") for name in variants}
    assert bundles["baseline"].params["epochs"] == median_high(folds.get_group("baseline")["chosen_epoch"])
    assert bundles["fair_speaker"].params["lambda"] == folds["lambda"].median()["fair_speaker"]
    share = folds["share_stress"].mean()["calibrated"]
    assert bundles["calibrated"].calibration.shares[0] == pytest.approx(share, abs=1e-4)

    table = pd.read_csv(run / "predictions/baseline-seed0.csv")
    assert audit(table[table["test_set"] != "other"]).uar["mean"].value == pytest.approx(
        pooled["test/uar"]["baseline"]
    )
    for name in variants:
        keys = ["data.features", "data.speaker_embeddings"][: 1 + (name == "calibrated")]
        given = {key: settings[key] for key in keys}
        found = audit(prediction.predict(run / f"models/{name}-seed0", tmp_path / "other.csv", None, given))
        assert found.ccc["mean"].value == pytest.approx(pooled["test/other/ccc"][name], abs=1e-4)
    assert pooled["test/other/uar"]["baseline"] > 0.85

    card = (run / "models/baseline-seed0/README.md").read_text()
    assert "| train | 600 | 20 |" in card and "| valid |" not in card
    assert f"| Cross-validated UAR | {pooled['test/uar']['baseline']:.3f} |" in card
    assert prediction.load_model(run).bundle.params["folds"] == 3
    write_report(RunFolder(run))
    table2 = pd.read_csv(run / "table2.csv").query("variant == 'baseline'").fillna({"test_set": ""})
    expected = pooled.loc["baseline", ["test/ccc", "test/other/ccc"]].tolist()
    assert table2.set_index("test_set")["ccc"][["", "other"]].tolist() == pytest.approx(expected)
    pipeline.run("default", run, settings)
    assert not work.trials


def test_each_of_two_languages_is_tested_by_a_model_of_the_other(two_corpora, tmp_path):
    trials = pipeline.run("default", tmp_path / "run", two_corpora | {"data.folds": "language"})
    assert (trials[["test/de/uar", "test/fr/uar"]] > 0.8).all(axis=None)
    clips = RunFolder(tmp_path / "run/folds/de").read_clips()
    assert clips.groupby("split")["language"].unique().map(list).to_dict() == {
        "test": ["de"],
        "train": ["fr"],
        "valid": ["fr"],
    }
    assert (clips.groupby("speaker")["split"].nunique() == 1).all()


def test_a_class_that_only_the_tested_fold_has_is_not_scored(two_corpora, tmp_path):
    clips = pd.read_csv(tmp_path / "study.csv").query("language == 'fr' or mood != 'sad'")
    clips.to_csv(tmp_path / "study.csv", index=False)
    trials = pipeline.run("default", tmp_path / "run", two_corpora | {"data.folds": "language"})
    assert trials["test/uar"][0] > 0.8 and np.isnan(trials["test/recall/mood_sad"][0])
    notes = RunFolder(tmp_path / "run").read_sweep().notes
    assert any(note.startswith("Fold fr") and "no training clip is sad" in note for note in notes)


def test_a_final_model_that_fails_leaves_the_earlier_one(two_corpora, tmp_path, monkeypatch):
    settings, run, train = two_corpora | {"data.folds": 2}, tmp_path / "run", Executor.train
    pipeline.run("default", run, settings)
    earlier = read_description(run / "models/baseline-seed0")

    def failing(self, plan, folder, *rest):
        return (
            dict.fromkeys(plan.by_key(), "no memory")
            if folder.path == run
            else train(self, plan, folder, *rest)
        )

    monkeypatch.setattr(Executor, "train", failing)
    with pytest.raises(TrialsFailed, match="no memory"):
        pipeline.run("default", run, settings | {"emotion.dropout": 0.1})
    assert read_description(run / "models/baseline-seed0") == earlier


@pytest.mark.parametrize("splits", [{"test": "train"}, {"test": "train", "valid": "train"}, {}])
def test_a_manifest_without_a_test_split_claims_no_test_figure(two_corpora, tmp_path, splits):
    clips = pd.read_csv(tmp_path / "study.csv")
    clips["split"] = [splits.get(name, name) for name in clips["split"]]
    clips.loc[clips["split"] == "test", ["stress", "mood"]] = np.nan
    clips.to_csv(tmp_path / "study.csv", index=False)
    settings = two_corpora | {"emotion.variants": ["baseline", "shrunk", "calibrated"]}
    trials = pipeline.run("default", (run := RunFolder(tmp_path / "run")).path, settings)
    assert trials.filter(like="test/").empty and trials["valid/uar"][0] > 0.8
    assert "There is no test figure" in summary(run) and "valid/uar" in write_report(run).read_text()
    card = (run.path / "models/baseline-seed0/README.md").read_text()
    assert "has no test figure" in card and "Test UAR" not in card
    assert len(prediction.predict(run.path, tmp_path / "features.npz")) == 840


def test_the_central_setting_is_one_that_a_fold_chose():
    settings = [{"rate": 1, "layers": "a"}, {"rate": 9, "layers": "b"}, {"rate": 2, "layers": "b"}]
    assert most_central(settings) is settings[2]


@pytest.mark.parametrize("given", [{}, {"length_penalty": 0, "metrics": "spread", "head": "gru_transformer"}])
def test_a_trial_is_made_again_from_its_parameters(given):
    for pack in EmotionSpace(**given).packs({"baseline": None, "fair_x": "x"}, [(), (1, 2)], [3]):
        assert EmotionTrial.of(pack[-1].params()) == pack[-1]
