"""A sweep, its bundles and `calibrate` give the same ratings."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from evenvoice import pipeline, prediction
from evenvoice.bundles.format import read_description
from evenvoice.calibration import Calibrator, calibrate
from evenvoice.errors import UserError
from sweep.conftest import work
from toy_study import study_clips, write_study

PREDICTED = ["stress_pred", "mood_prob_calm"]


def sweep(folder, **more):
    """By true speakers, in a study that has no speaker embeddings. Returns its models."""
    settings = write_study(folder, *study_clips(speakers=30)) | more
    settings |= {"emotion.variants": ["baseline", "calibrated"], "emotion.calibrate_by": "speakers"}
    with pytest.MonkeyPatch.context() as patch:
        work.__wrapped__(patch)
        pipeline.run("default", folder / "run", settings | {"emotion.shares": 1})
    return folder / "run/models"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("study"))


def predict(model, clips, **options):
    study = model.parents[2]
    chosen = pd.read_csv(study / "study.csv").query(clips)
    return prediction.predict(model, chosen, None, {"data.features": study / "features.npz"}, **options)


def test_true_speakers_give_the_same_in_the_sweep_the_bundle_and_the_command(models):
    swept = pd.read_csv(models.parent / "predictions/calibrated-seed0.csv", index_col="id")
    plain, valid = (predict(models / "baseline-seed0", f"split == '{name}'") for name in ("test", "valid"))
    assert (plain["stress_pred"] - swept.loc[plain["id"], "stress_pred"].to_numpy()).abs().max() > 0.5
    for table in (
        predict(models / "calibrated-seed0", "split == 'test'"),
        calibrate(plain, model=models / "baseline-seed0").table,
        calibrate(plain, valid).table,
    ):
        assert np.allclose(table[PREDICTED], swept.loc[table["id"], PREDICTED], atol=1e-3)


def test_one_speaker_is_compared_with_the_stored_reference_if_there_is_one(models):
    model, own = models / "baseline-seed0", "speaker == 's04'"
    plain, alone = predict(model, own), predict(model, own, calibrate="speakers")
    assert (plain["stress_pred"] - alone["stress_pred"]).abs().max() > 0.05
    arrived = Calibrator.of_model(model).add(plain)
    assert arrived[PREDICTED].iloc[-1].tolist() == pytest.approx(alone[PREDICTED].iloc[-1].tolist(), abs=1e-4)

    older = shutil.copytree(model, models / "older")
    content = json.loads((older / "bundle.json").read_text())
    for key in "reference", "clip_errors", "voice_errors", "way":
        del content["calibration"][key]
    (older / "bundle.json").write_text(json.dumps(content))
    assert predict(older, own, calibrate="speakers")["stress_pred"].equals(plain["stress_pred"])
    with pytest.raises(UserError, match="stores no reference"):
        Calibrator.of_model(older).add(plain)


def test_a_model_that_calibrates_by_itself_is_not_calibrated_twice(models):
    with pytest.raises(UserError, match="calibrated twice"):
        Calibrator.of_model(models / "calibrated-seed0")


def test_a_cross_validations_final_model_stores_what_its_folds_found(tmp_path):
    stored = read_description(sweep(tmp_path, **{"data.folds": 2}) / "calibrated-seed0").calibration
    folds = [read_description(path).calibration for path in tmp_path.glob("run/folds/*/models/calibrated*")]
    assert stored.way == "speakers" and len(stored.reference) == 4
    assert stored.clip_errors == pytest.approx(np.mean([one.clip_errors for one in folds], axis=0))
