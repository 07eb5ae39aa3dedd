"""No model rates audio much longer than it was trained on in one piece."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import soundfile

from evenvoice import pipeline, prediction
from evenvoice.bundles.format import read_description
from evenvoice.bundles.mlmodel import CODE
from evenvoice.corpora.pauses import cuts_at_pauses
from evenvoice.corpora.speech import Activity

PREDICTED = ["valence_pred", "arousal_pred", "dominance_pred"]


@pytest.fixture(scope="module")
def speech(rated):
    """A minute of synthetic clips, end to end."""
    return np.resize(
        np.concatenate([soundfile.read(path)[0] for path in pd.read_csv(rated)["path"]]), 960_000
    )


@pytest.fixture
def first_format(baseline):
    """The bundle as format 1 described it."""
    content = json.loads((path := baseline / "bundle.json").read_text()) | {"format": 1}
    del content["lengths"], content["calibration"]["shares"], content["calibration"]["limits"]
    content["calibration"]["share"] = 0.7
    path.write_text(json.dumps(content))
    return baseline


def test_a_model_records_the_lengths_of_its_training_clips(baseline, rated):
    paths = pd.read_csv(rated).query("split == 'train'")["path"]
    seconds, lengths = (
        paths.map(lambda path: soundfile.info(path).duration),
        read_description(baseline).lengths,
    )
    assert lengths.typical == pytest.approx(seconds.median(), abs=0.05)
    assert seconds.max() <= lengths.longest < 1.4 * seconds.max()


@pytest.mark.parametrize("head", ["pooled", "gru_transformer"])
def test_a_model_trained_with_copies_predicts_as_in_its_sweep(head, run_sweep, held_out, tmp_path):
    settings = [f"emotion.head={head}", "codes=none", "emotion.variants=baseline", "emotion.length_penalty=1"]
    table = prediction.predict(run := run_sweep(tmp_path, *settings), held_out)
    swept = pd.read_csv(run / "predictions" / "baseline-seed0.csv")
    assert np.allclose(table[PREDICTED], 4 + 3 * swept[PREDICTED], atol=1e-3)


def test_a_long_recordings_rows_have_about_the_length_of_the_training_clips(baseline, speech, monkeypatch):
    # The detector takes little of synthetic speech for speech.
    monkeypatch.setattr(Activity, "stretches", lambda _: np.array([[0, 60.0]]))
    model = prediction.load_model(baseline)
    table, lengths = model.predict(speech, 16_000), model.bundle.lengths
    seconds = table["end"] - table["start"]
    assert [*table["start"], 60] == [0, *table["end"]]
    assert seconds.between(0.39 * lengths.typical, lengths.longest).all()
    whole = model.predict(speech, 16_000, window=0)
    assert len(whole) == 1
    assert np.allclose(whole[PREDICTED], np.average(table[PREDICTED], axis=0, weights=seconds), atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("channel", [None, 2])
def test_cuts_fall_in_the_pauses_of_a_segment(seed, channel, tmp_path):
    random, pause = np.random.default_rng(seed), 4800
    sizes = random.integers(28_000, 42_000, 40)
    wave = np.concatenate([np.pad(random.normal(0, 0.1, size), (0, pause)) for size in sizes])
    other = random.normal(0, 0.001 if channel is None else 0.3, len(wave)) * np.roll(wave != 0, 16_000)
    soundfile.write(path := tmp_path / "talk.wav", np.stack([other, wave], 1), 16_000)
    ends = (sizes + pause).cumsum() / 16_000
    cuts = cuts_at_pauses(path, ends[0], ends[-1] - ends[0], channel, 2.5, 4)
    assert cuts == pytest.approx(ends[1:-1] - 0.15, abs=0.15)


@pytest.mark.parametrize(("typical", "longest"), [(0.5, 0.5), (2.5, 4), (3, 3.1), (40, 100)])
@pytest.mark.parametrize("excess", [0.001, 0.3, 70])
def test_no_piece_is_too_long_or_tiny_even_in_silence(typical, longest, excess, tmp_path):
    soundfile.write(path := tmp_path / "silence.wav", np.zeros(round(8000 * (longest + excess))), 8000)
    cuts = cuts_at_pauses(path, 0, longest + excess, None, typical, longest)
    seconds = np.diff([0, *cuts, longest + excess])
    assert 0.35 * typical < seconds.min() <= seconds.max() <= longest + 1e-9


def test_a_clip_shorter_than_any_training_clip_is_repeated(baseline, speech):
    model = prediction.load_model(baseline)
    short = speech[8000:][: round(0.4 * 16_000 * model.bundle.lengths.shortest)]
    table = model.predict([short, np.tile(short, 3)], 16_000)
    assert np.allclose(*table[PREDICTED].to_numpy(), atol=1e-4) and table["end"][0] == len(short) / 16_000


def mean_of_short_parts(model, path):
    cuts = (cuts_at_pauses(path, 0, 10, None, 2.5, 4) * 16_000).round().astype(int)
    parts = np.split(soundfile.read(path, 160_000)[0], cuts)
    assert len(parts) > 2
    return np.average(model.predict(parts, 16_000)[PREDICTED], axis=0, weights=list(map(len, parts)))


def test_a_stored_model_rates_each_window_as_the_mean_of_short_parts(first_format, speech, tmp_path):
    soundfile.write(path := tmp_path / "talk.wav", speech, 16_000)
    table = (model := prediction.load_model(first_format)).predict(path, window=10)
    assert table["end"].tolist() == [10, 20, 30, 40, 50, 60]
    assert np.allclose(table.loc[0, PREDICTED].astype(float), mean_of_short_parts(model, path), atol=1e-4)
    assert (model.bundle.calibration.shares, model.bundle.calibration.limits) == ((0.7,) * 3, None)


def test_mlflow_serves_a_stored_model_by_short_parts_too(first_format, speech, tmp_path):
    from evenvoice.runtime.pyfunc import _load_pyfunc

    soundfile.write(path := tmp_path / "talk.wav", speech[:160_000], 16_000)
    served = _load_pyfunc(str(first_format)).predict(pd.DataFrame({"audio": [path.read_bytes()]}))
    expected = mean_of_short_parts(prediction.load_model(first_format), path)
    assert len(served) == 1 and np.allclose(served[PREDICTED], expected, atol=1e-4)


def test_an_upgrade_gives_a_stored_model_this_versions_code_and_nothing_else(first_format, pooled_run):
    kept = {name: (first_format / name).read_bytes() for name in ("bundle.json", "model.safetensors", CODE)}
    (first_format / CODE).write_bytes(b"an earlier version")
    assert pipeline.upgrade(first_format) == [first_format]
    assert kept == {name: (first_format / name).read_bytes() for name in kept}
    assert set(pipeline.upgrade(pooled_run)) == set((pooled_run / "models").iterdir())


def test_a_served_silent_clip_is_null_in_strict_json(baseline, tmp_path):
    from mlflow.pyfunc.scoring_server import predictions_to_json

    from evenvoice.runtime.pyfunc import _load_pyfunc

    soundfile.write(path := tmp_path / "silent.wav", np.zeros(16_000), 16_000)
    served = _load_pyfunc(str(baseline)).predict(pd.DataFrame({"audio": [path.read_bytes()]}))
    predictions_to_json(served, body := io.StringIO())
    assert json.loads(body.getvalue())["predictions"][0]["valence_pred"] is None


def test_silence_has_no_rating_and_no_part_in_a_mean(first_format, speech):
    model, spoken = prediction.load_model(first_format), speech[:80_000]
    late = [np.pad(spoken, (silence, 0)) for silence in (80_000, 160_000)]
    table = model.predict([np.zeros(160_000), *late, np.zeros(1600)], 16_000)
    assert table[PREDICTED].isna().all(axis=1).tolist() == [True, False, False, True]
    assert np.allclose(*table.loc[1:2, PREDICTED].to_numpy(), atol=1e-4)


def test_a_damaged_part_spoils_its_whole_clip(first_format, speech, tmp_path):
    soundfile.write(tmp_path / "good.wav", speech[:160_000], 16_000)
    soundfile.write(tmp_path / "bad.wav", np.append(speech[:160_000], np.nan), 16_000, "FLOAT")
    table = prediction.predict(
        first_format, [tmp_path / "bad.wav", tmp_path / "good.wav"], tmp_path / "o.csv"
    )
    assert table["path"].tolist() == [str(tmp_path / "good.wav")]
    assert "NaN" in pd.read_csv(tmp_path / "o.csv.skipped.csv")["reason"].item()


def test_each_channel_of_a_call_is_rated_on_its_own(baseline, speech, tmp_path):
    sides = speech[:32_000].reshape(2, -1)
    soundfile.write(tmp_path / "call.wav", sides.T, 16_000, "FLOAT")
    (tmp_path / "call.csv").write_text("id,path,audio_channel\na,call.wav,1\nb,call.wav,2\n")
    table = prediction.predict(baseline, tmp_path / "call.csv")
    expected = prediction.load_model(baseline).predict(list(sides), 16_000)
    assert np.allclose(table[PREDICTED], expected[PREDICTED], atol=1e-4)
