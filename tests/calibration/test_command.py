"""`evenvoice calibrate` on synthetic tables, whose speakers have a known bias."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from evenvoice.audit import audit
from evenvoice.calibration import Calibrator, calibrate
from evenvoice.calibration.text import calibration_text
from evenvoice.cli import app
from evenvoice.errors import UserError
from toy_study import write_voices


def rated_clips(prefix, speakers=24, clips=40, bias=8, real=2, seed=0):
    """Stress from about 0 to 100, on a scale that the table does not state."""
    random, speaker = np.random.default_rng(seed), np.tile(range(speakers), clips)
    stress = 50 + random.normal(0, real, speakers)[speaker] + random.normal(0, 12, len(speaker))
    errors = random.normal(0, bias, speakers)[speaker] + random.normal(0, 6, len(speaker))
    return pd.DataFrame(
        {
            "id": [f"{prefix}{at}" for at in range(len(speaker))],
            "speaker": [f"{prefix}{one:02}" for one in speaker],
            "stress": stress.round(2),
            "stress_pred": (stress + errors).round(2),
        }
    )


VALID, NEW = rated_clips("v"), rated_clips("n", seed=1)
UNLABELLED = NEW.drop(columns="stress")


def bias_left(table, rows=slice(None)):
    errors = (table["stress_pred"] - NEW["stress"]).loc[rows].groupby(NEW["speaker"]).mean()
    return errors.abs().mean()


@pytest.fixture(scope="module")
def result():
    return calibrate(NEW, VALID)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    VALID.to_csv("valid.csv", index=False)
    NEW.to_csv("new.csv", index=False)

    def run(*arguments):
        app(["calibrate", *arguments], standalone_mode=False)
        return capsys.readouterr().out

    return run


def test_new_speakers_lose_most_of_their_bias_and_their_labels_are_not_used(result):
    assert bias_left(result.table) < 0.5 * bias_left(NEW)
    assert calibrate(UNLABELLED, VALID).table["stress_pred"].equals(result.table["stress_pred"])
    assert result.table[["id", "speaker", "stress"]].equals(NEW[["id", "speaker", "stress"]])


def test_the_gain_is_an_audits_and_foretells_that_of_new_speakers(result):
    before, after = (
        one.discrimination["speaker"].residuals["mean"].value for one in (audit(NEW), audit(result.table))
    )
    gain, audited = result.gain, audit(VALID).discrimination["speaker"].residuals["mean"].value
    assert gain.before.discrimination["speaker"].residuals["mean"].value == pytest.approx(audited)
    assert gain.residual_change["mean"].value / audited == pytest.approx(after / before - 1, abs=0.15)
    assert gain.residual_change["mean"].high < 0 < gain.ccc_change["mean"].low


def test_a_speakers_own_labels_do_not_count_towards_their_gain():
    """Only one speaker has a bias, so the others cannot teach its removal."""
    valid = rated_clips("v", speakers=8, bias=0, real=6)
    valid.loc[valid["speaker"] == "v00", "stress_pred"] += 30
    found = calibrate(valid, valid)
    squares = [((one["stress_pred"] - one["stress"]) ** 2).mean() for one in (valid, found.table)]
    fitted = audit(found.table).ccc["mean"].value - audit(valid).ccc["mean"].value
    assert squares[1] < squares[0] and found.gain.ccc_change["mean"].value < 0 < fitted


def test_real_differences_stay():
    valid, new = rated_clips("v", bias=0, real=10), rated_clips("n", bias=0, real=10, seed=1)
    assert (calibrate(new, valid).table["stress_pred"] - new["stress_pred"]).abs().max() < 1


@pytest.mark.parametrize("stated", [{}, {"scale_of_stress": "-7 to 3"}])
def test_the_units_do_not_matter(stated, result):
    valid, new = (one.assign(**one[["stress", "stress_pred"]] / 20 - 4) for one in (VALID, NEW))
    table = calibrate(new, valid.assign(**stated)).table
    assert np.median(np.abs((table["stress_pred"] + 4) * 20 - result.table["stress_pred"])) < 0.1


def test_each_speaker_gains_alone_and_ends_there_when_their_clips_arrive_one_by_one():
    calibrator, fitted = Calibrator.fit(VALID), calibrate(NEW, VALID, in_order=True).table
    assert bias_left(fitted, slice(480, None)) < 0.65 * bias_left(NEW, slice(480, None))
    assert fitted["stress_pred"][:24].tolist() == pytest.approx(NEW["stress_pred"][:24].tolist())
    own = UNLABELLED[UNLABELLED["speaker"] == "n01"]
    arrived = [calibrator.add(own[:30])]
    arrived += [calibrator.add({"stress_pred": value}, "n01") for value in own["stress_pred"][30:]]
    arrived = pd.concat(arrived)["stress_pred"].tolist()
    assert arrived == pytest.approx(fitted["stress_pred"][own.index].tolist())
    alone = calibrate(own, VALID).table["stress_pred"].iloc[-1]
    assert alone == pytest.approx(arrived[-1]) and abs(alone - own["stress_pred"].iloc[-1]) > 1


def test_rated_clips_remove_bias_from_the_other_clips():
    valid, new = rated_clips("v", real=10), rated_clips("n", real=10, seed=1)
    rated, rest = new[:192], new[192:]

    def left(table):
        return (table["stress_pred"] - rest["stress"]).groupby(rest["speaker"]).mean().abs().mean()

    plain = left(calibrate(new, valid).table)
    assert left(calibrate(new, valid, rated=rated[["id", "stress"]]).table) < 0.5 * plain
    (calibrator := Calibrator.fit(valid)).add_ratings(rated)
    assert left(calibrator.add(rest)) < 0.55 * plain


def test_embeddings_stand_in_for_speakers(result, tmp_path):
    files = [write_voices(tmp_path / f"{name}.npz", one) for name, one in (("v", VALID), ("n", NEW))]
    found = calibrate(NEW.drop(columns="speaker"), VALID.drop(columns="speaker"), embeddings=files)
    assert found.gain.voice == "cluster" and found.table["cluster"].nunique() == 24
    assert found.table["stress_pred"].tolist() == pytest.approx(result.table["stress_pred"].tolist())
    with pytest.raises(UserError, match="row 1: id 'n0' has no speaker embedding"):
        calibrate(NEW.drop(columns="speaker"), VALID, embeddings=files[0])


def test_gaps_stay_gaps_and_a_clip_without_a_speaker_is_unchanged():
    valid, new = VALID.copy(), NEW.copy()
    valid.loc[:9, "stress"] = valid.loc[10:19, "stress_pred"] = new.loc[3, "stress_pred"] = np.nan
    new.loc[5, "speaker"] = None
    for in_order in False, True:
        table = calibrate(new, valid, in_order=in_order).table
        assert table["stress_pred"].isna().tolist() == new["stress_pred"].isna().tolist()
        assert table["stress_pred"][5] == pytest.approx(new["stress_pred"][5])


def test_categories_are_calibrated_by_their_probabilities():
    def with_classes(clips):
        tense = 1 / (1 + np.exp((50 - clips["stress_pred"]) / 8))
        mood, predicted = (np.where(clips[name] > 50, "tense", "calm") for name in ("stress", "stress_pred"))
        return clips[["id", "speaker"]].assign(mood=mood, mood_pred=predicted, mood_prob_tense=tense)

    valid, new = with_classes(VALID), with_classes(NEW)
    table = calibrate(new, valid).table
    assert (table["mood_pred"] == "tense").equals(table["mood_prob_tense"] > 0.5)
    assert (table["mood_pred"] == table["mood"]).mean() > (new["mood_pred"] == new["mood"]).mean() + 0.02
    with pytest.raises(UserError, match="its classes have no probabilities"):
        calibrate(new, valid.drop(columns="mood_prob_tense"))


def test_the_command_keeps_the_rows_and_other_columns_and_says_what_it_gained(command, result, tmp_path):
    more = {"site": "007", "level": -3.5, "note": "=1+1"}
    NEW.assign(**more).to_csv("new.csv", index=False)
    for _ in range(2):
        said = command("new.csv", "--valid", "valid.csv", "--out", "out.csv")
    assert "On 24 validation speakers, each left out" in said and "Calibration lowered residual D by" in said
    table = pd.read_csv("out.csv", dtype={"site": str})
    pd.testing.assert_frame_equal(table[list(result.table)], result.table)
    assert table.loc[0, list(more)].tolist() == ["007", -3.5, "'=1+1"]
    for out, message in ("valid.csv", "one of the inputs"), ("mine.csv", "would be overwritten"):
        (tmp_path / "mine.csv").write_text("my,own\n1,2\n")
        with pytest.raises(UserError, match=message):
            command("new.csv", "--valid", "valid.csv", "--out", out)
    with pytest.raises(UserError, match="calibrated already"):
        command("out.csv", "--valid", "valid.csv", "--out", "twice.csv")


def test_labels_with_decimal_commas_and_gaps_stay_numbers(command):
    new = NEW.assign(stress=(NEW["stress"] - 50).round(2).mask(NEW.index == 2))
    new.to_csv("new.csv", index=False, sep=";", decimal=",", na_rep="NA")
    command("new.csv", "--valid", "valid.csv", "--out", "out.csv")
    assert pd.read_csv("out.csv")["stress"].equals(new["stress"])


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        (NEW, {"valid": None}, "either a validation table"),
        (NEW, {"valid": VALID[VALID["speaker"] < "v02"]}, "has 2 speakers"),
        (NEW, {"valid": VALID.drop(columns="stress")}, "no label beside its prediction"),
        (NEW.drop(columns="speaker"), {}, "does not tell its speakers apart"),
        (NEW.drop(columns="stress_pred"), {}, "no column 'stress_pred'"),
        (NEW[:0], {}, "has no rows"),
        (NEW.assign(stress_pred=NEW["stress_pred"] * 10), {}, "most of stress_pred lies outside"),
        (NEW.replace({NEW["stress_pred"][2]: -999}), {}, "row 3: stress_pred '-999'"),
        (
            NEW.assign(rating_scale="0 to 99"),
            {"valid": VALID.assign(rating_scale="0 to 100")},
            "on one scale",
        ),
        (NEW, {"rated": VALID[:3]}, "id 'v0' is not in"),
        (NEW, {"rated": UNLABELLED[:3]}, "no column 'stress'"),
    ],
)
def test_mistakes_are_named(new, options, message):
    with pytest.raises(UserError, match=message):
        calibrate(new, **{"valid": VALID} | options)


def test_a_table_is_not_given_the_embeddings_of_another_with_the_same_ids(tmp_path):
    files = [write_voices(tmp_path / f"{name}.npz", NEW) for name in "vn"]
    with pytest.raises(UserError, match="Give the two tables different ids"):
        calibrate(NEW, VALID.assign(id=NEW["id"]), embeddings=files)
    with pytest.raises(UserError, match="Give different clips different ids"):
        calibrate(NEW, VALID.assign(id=NEW["id"]), embeddings=files[0])
    assert calibrate(NEW, NEW.round(1), embeddings=files[0]).voices == 24


def test_numbers_that_may_be_classes_get_a_note(result):
    coded = [(one.set_index(["id", "speaker"]) // 25).reset_index() for one in (NEW, VALID)]
    assert "stand for classes" in str(calibrate(*coded).notes)
    assert "stand for classes" not in str(result.notes)


def test_the_column_cluster_has_the_voices_that_were_calibrated(tmp_path):
    voices = write_voices(tmp_path / "voices.npz", NEW)
    assert calibrate(NEW.assign(cluster=0), VALID, embeddings=voices).table["cluster"].nunique() == 24


def test_test_sets_stay_apart_when_clips_go_in_order():
    noisy = NEW.assign(id="x" + NEW["id"], stress_pred=NEW["stress_pred"] + 9, test_set="noisy")
    both = pd.concat([noisy, NEW.assign(test_set="clean")])
    alone, together = (calibrate(one, VALID, in_order=True).table["stress_pred"] for one in (NEW, both))
    assert together.iloc[len(NEW) :].tolist() == pytest.approx(alone.tolist())


def test_a_target_with_one_rated_speaker_does_not_deny_the_others_gain():
    valid = VALID.assign(joy=VALID["stress"].where(VALID["speaker"] == "v00"), joy_pred=VALID["stress_pred"])
    assert calibration_text(calibrate(NEW, valid)).endswith("Read each target's own change above.")


@pytest.mark.parametrize(("calm", "tense"), [(-1, 1), (False, True), ("calm", "tense")])
def test_classes_keep_their_type_and_stay_where_there_are_no_probabilities(calm, tense):
    def with_classes(clips):
        mood, predicted = (np.where(clips[name] > 50, tense, calm) for name in ("stress", "stress_pred"))
        probability = {f"mood_prob_{tense}": 1 / (1 + np.exp((50 - clips["stress_pred"]) / 8))}
        return clips[["speaker"]].assign(mood=mood, mood_pred=predicted, **probability)

    new = with_classes(NEW)
    new.iloc[0, -1] = np.nan
    table = calibrate(new, with_classes(VALID)).table
    assert table["mood_pred"][0] == new["mood_pred"][0] and (table["mood_pred"] == new["mood"]).mean() > 0.8


def test_names_that_look_like_numbers_are_kept(command):
    new = NEW.assign(session=["1.1", "1.10"] * 480, recording=["12e3", "45"] * 480)
    new.to_csv("new.csv", index=False)
    command("new.csv", "--valid", "valid.csv", "--out", "out.csv")
    assert pd.read_csv("out.csv", dtype=str)[["session", "recording"]].equals(new[["session", "recording"]])


def test_it_imports_neither_torch_nor_ray(command, tmp_path):
    write_voices(tmp_path / "voices.npz", NEW)
    script = """
import sys
from evenvoice.cli import main
try:
    main("calibrate new.csv --valid valid.csv --embeddings voices.npz --out out.csv".split())
finally:
    print("Loaded:", *{"torch", "ray", "mlflow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("voices.\nLoaded:\n")
