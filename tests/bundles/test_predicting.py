import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from typer.testing import CliRunner

from evenvoice import prediction
from evenvoice.bundles.lengths import UNRECORDED
from evenvoice.bundles.windows import in_windows, whole_clips
from evenvoice.cli import app
from evenvoice.errors import UserError
from evenvoice.runtime.executor import Executor
from evenvoice.store.embeddings import read_embeddings

PREDICTED = ["valence_pred", "arousal_pred", "dominance_pred"]


@pytest.fixture(autouse=True)
def _no_ray(monkeypatch):
    monkeypatch.setattr(Executor, "extract", lambda *_: pytest.fail("Ray was started"))


@pytest.fixture
def paths(held_out):
    return pd.read_csv(held_out)["path"].tolist()


@pytest.fixture(scope="module")
def model(pooled_run, tmp_path_factory):
    store = f"store.path={tmp_path_factory.mktemp('store')}"
    return prediction.load_model(pooled_run / "models" / "baseline-seed0", [store])


def noise(path, seconds, rate=8000, **options):
    samples = np.random.default_rng(0).integers(-3000, 3000, round(seconds * rate), np.int16)
    soundfile.write(path, samples, rate, **options)
    return str(path)


def test_paths_bytes_and_samples_give_the_same(model, paths):
    samples, rate = soundfile.read(paths[0], dtype="float32")
    forms = [
        paths[0],
        Path(paths[0]),
        Path(paths[0]).read_bytes(),
        samples,
        (samples * 2**15).astype(np.int16),
    ]
    table = model.predict([*forms, np.stack([samples, samples], axis=1), paths[1]], rate)
    assert table["id"].tolist() == [paths[0], paths[0], "2", "3", "4", "5", paths[1]]
    ratings = table[PREDICTED].to_numpy()
    assert np.allclose(ratings[:-1], ratings[0], atol=1e-4) and not np.allclose(
        ratings[-1], ratings[0], atol=0.01
    )
    assert np.allclose(
        model.predict(soxr.resample(samples, rate, 48_000), 48_000)[PREDICTED], ratings[0], atol=0.2
    )


def test_without_out_the_ratings_are_printed(model, paths, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    Path("empty.wav").touch()
    arguments = ["predict", str(model.folder), paths[0], "empty.wav", "store.path=."]
    header, row, _ = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout.splitlines()
    assert header.split() == ["id", *PREDICTED]
    assert np.allclose(list(map(float, row.split()[-3:])), model.predict(paths[0])[PREDICTED], atol=0.006)
    assert "1 of 2 clips cannot be used, such as 'empty.wav'" in caplog.text
    assert [path.name for path in tmp_path.iterdir()] == ["empty.wav"]
    assert repr(model) == "<EmotionModel baseline-seed0: valence, arousal, dominance on a scale of 1 to 7>"


def test_threads_may_share_a_model(model, paths):
    with ThreadPoolExecutor(4) as threads:
        apart = pd.concat(threads.map(model.predict, paths[:8]))
    assert np.allclose(apart[PREDICTED], model.predict(paths[:8])[PREDICTED], atol=1e-4)


@pytest.mark.parametrize(
    ("audio", "options", "message"),
    [
        (np.zeros(8000), {}, "need their sample_rate"),
        (np.zeros((2, 8000)), {"sample_rate": 8000}, "frames × channels"),
        (np.zeros(8000, np.int64), {"sample_rate": 8000}, "holds int64"),
        (np.full(8000, np.nan), {"sample_rate": 8000}, "Clip 0 cannot be used: the clip has NaN"),
        (np.zeros(399), {"sample_rate": 16000}, "under the minimum"),
        ("nowhere.wav", {}, "nowhere.wav cannot be used: No such file"),
        ([], {}, "at least one clip"),
        (b"x", {"window": 0.01}, "out of range"),
        (b"x", {"window": float("nan")}, "out of range"),
        (b"x", {"calibrate": "yes"}, "clusters, speakers, none"),
        (b"x", {"calibrate": "speakers"}, "No clip has a speaker"),
    ],
)
def test_a_mistake_in_python_is_named(model, audio, options, message):
    with pytest.raises(UserError, match=message):
        model.predict(audio, **options)


def test_one_clip_can_be_calibrated(model, paths):
    plain, calibrated = (model.predict(paths[0], calibrate=way) for way in ("none", "clusters"))
    assert plain[PREDICTED].stack().between(1, 7).all() and plain.equals(calibrated)


def test_only_a_baseline_is_calibrated(pooled_run, paths):
    with pytest.raises(UserError, match="No calibration was validated for fair_speaker-seed0"):
        prediction.load_model(pooled_run / "models" / "fair_speaker-seed0").predict(
            paths, calibrate="clusters"
        )


def test_windows_cover_a_clip_evenly_and_labelled_clips_stay_whole(tmp_path):
    path = noise(tmp_path / "long.wav", 40.0001)
    clips = pd.DataFrame(
        {"id": list("abcd"), "path": path, "start": [None, None, 5, 5], "end": [None, None, 12, 90]}
    ).assign(valence=[None, 0.5, None, None])
    clips = whole_clips(clips)
    rows = in_windows(clips, None, UNRECORDED)
    assert rows["_problem"].tolist() == ["no speech was found in it", "", "", ""]
    rows = in_windows(clips.drop(index=1), 10)
    assert rows["id"].tolist() == [*(f"a@{start:09.3f}" for start in (0, 8, 16, 24, 32)), "c", "d"]
    assert rows["end"].tolist() == [8, 16, 24, 32, 40.000125, 12, 90]
    assert in_windows(clips, 0)["id"].tolist() == list("abcd")
    assert in_windows(clips, 4).query("_clip == 'c'")[["start", "end"]].to_numpy().tolist() == [
        [5, 8.5],
        [8.5, 12],
    ]


def test_an_mp3_without_a_length_tag_is_covered_to_its_end(tmp_path):
    path = tmp_path / "talk.mp3"
    loud = np.random.default_rng(0).uniform(-0.5, 0.5, 16_000)
    soundfile.write(path, np.concatenate([loud, np.zeros(16_000 * 34)]), 16_000, bitrate_mode="VARIABLE")
    path.write_bytes(path.read_bytes().replace(b"Xing", bytes(4), 1))
    rows = in_windows(whole_clips(pd.DataFrame({"id": ["talk"], "path": [str(path)]})), 10)
    assert len(rows) == 4 and rows["end"].iloc[-1] == pytest.approx(35, abs=0.2)


def test_a_window_is_rated_as_its_own_clip(model, paths):
    first, second = (soundfile.read(path, frames=12_000)[0] for path in paths[:2])
    table = model.predict(np.concatenate([first, second]), 16_000, window=0.75)
    assert table[["start", "end"]].to_numpy().tolist() == [[0, 0.75], [0.75, 1.5]]
    assert np.allclose(table[PREDICTED], model.predict([first, second], 16_000)[PREDICTED], atol=1e-4)


@pytest.mark.slow
def test_an_hour_is_predicted_in_far_less_memory_than_it_takes(paper_run, tmp_path):
    model, hour = paper_run / "models" / "baseline-seed0", noise(tmp_path / "hour.flac", 3600)
    prediction.predict(model, noise(tmp_path / "short.wav", 1), tmp_path / "out.csv")
    tracemalloc.start()
    table = prediction.predict(model, hour, tmp_path / "out.csv", window=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table["end"].tolist() == list(range(10, 3601, 10)) and table[PREDICTED].notna().all(axis=None)
    assert peak < 3600 * 16_000 * 4 / 5


def test_the_command_takes_files_folders_and_manifests_and_lists_bad_clips(baseline, paths, tmp_path):
    folder, out, listing = tmp_path / "calls", tmp_path / "out.csv", tmp_path / "out.csv.skipped.csv"
    folder.mkdir()
    shutil.copy(paths[0], folder / "=good.wav")
    (folder / "text.wav").write_text("hello")
    noise(folder / "short.wav", 0.01)
    manifest = tmp_path / "clips.csv"
    manifest.write_text(f"id,path,speaker,team,valence\n007,{paths[0]},007,red,-0.5\nlost,lost.wav,7,red,0\n")
    arguments = ["predict", baseline, folder, paths[1], manifest, f"store.path={tmp_path}/s", "--out", out]
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0

    table = pd.read_csv(out, dtype={"id": str, "speaker": str}, index_col="id")
    assert set(table.index) == {"007", "calls/=good.wav", paths[1]}
    assert table.loc["007", ["speaker", "team", "valence"]].tolist() == ["007", "red", 2.5]
    assert np.allclose(*table.loc[["007", "calls/=good.wav"], PREDICTED].to_numpy(), atol=1e-4)
    reasons = pd.read_csv(listing, index_col="id")["reason"]
    assert "text" in reasons["calls/text.wav"] and "minimum" in reasons["calls/short.wav"]
    assert "No such file" in reasons["lost"]

    with pytest.raises(UserError, match="'speaker' would be lost"):
        prediction.predict(baseline, paths[0], out)
    pd.read_csv(out).drop(columns=["speaker", "team", "valence"]).to_csv(out, index=False)
    written = out.read_bytes()
    with pytest.raises(UserError, match="1 of 1 clips cannot be used"):
        prediction.predict(baseline, folder / "text.wav", out)
    assert out.read_bytes() == written
    prediction.predict(baseline, paths[0], out)
    assert not listing.exists()


def test_predictions_are_replaced_until_the_user_inserts_a_column(baseline, paths, tmp_path):
    manifest, out = tmp_path / "clips.csv", tmp_path / "out.csv"
    manifest.write_text(f"id,path,speaker_id,team\n1,{paths[0]},ann,red\n")
    table = prediction.predict(baseline, manifest, out)
    table.rename(columns={"speaker": "speaker_id"}).to_csv(out, index=False)
    prediction.predict(baseline, manifest, out)
    table.insert(1, "valence", 3)
    table.to_csv(out, index=False)
    with pytest.raises(UserError, match="'valence' would be lost"):
        prediction.predict(baseline, manifest, out)
    assert "valence" in pd.read_csv(out)


def test_the_function_keeps_silent_rows_and_the_command_leaves_them_out(baseline, paths, tmp_path):
    soundfile.write(silent := str(tmp_path / "zero.wav"), np.zeros(16_000), 16_000)
    assert prediction.predict(baseline, silent)[PREDICTED].isna().to_numpy().tolist() == [[True] * 3]
    table = prediction.predict(baseline, [silent, paths[0]], out := tmp_path / "out.csv").set_index("id")
    assert table["valence_pred"].isna().to_dict() == {silent: True, paths[0]: False}
    assert pd.read_csv(out)["id"].tolist() == [paths[0]]
    assert pd.read_csv(f"{out}.skipped.csv")["id"].tolist() == [silent]
    command = ["predict", str(baseline), silent]
    printed = CliRunner().invoke(app, [*command, paths[0]]).stdout
    assert paths[0] in printed and "NaN" not in printed
    with pytest.raises(UserError, match="No clip is left"):
        CliRunner().invoke(app, [*command, "--out", str(out)], catch_exceptions=False)
    assert pd.read_csv(out)["id"].tolist() == [paths[0]]


def test_no_input_is_overwritten(pooled_run, held_out, paths, small_sweep, tmp_path):
    manifest = Path(shutil.copy(held_out, tmp_path / "clips.csv"))
    (tmp_path / "link").symlink_to(tmp_path)
    pd.read_csv(held_out).to_parquet(tmp_path / "clips.parquet")
    for out in manifest, tmp_path / "link" / "clips.csv", pooled_run / "trials.csv":
        with pytest.raises(UserError, match="would be overwritten"):
            prediction.predict(pooled_run, manifest, out)
    for ratings in tmp_path / "ratings.csv", tmp_path / "new.csv.skipped.csv":
        shutil.copy(held_out, ratings)
        with pytest.raises(UserError, match=f"{ratings.name} would be overwritten"):
            prediction.predict(pooled_run, paths[0], str(ratings).removesuffix(".skipped.csv"))
    with pytest.raises(UserError, match=r"ends in \.csv"):
        prediction.predict(pooled_run, paths[1], paths[0])
    with pytest.raises(UserError, match="Cannot write"):
        prediction.predict(pooled_run, manifest, manifest / "out.csv")
    with pytest.raises(UserError, match="would be overwritten"):
        prediction.embed(tmp_path / "clips.parquet", tmp_path / "clips.parquet", [small_sweep[3]])
    assert manifest.read_bytes() == held_out.read_bytes()


def test_a_setting_of_a_sweep_is_refused(baseline, paths, tmp_path):
    with pytest.raises(UserError, match=r"encoder\.layers is no setting of this command"):
        prediction.predict(baseline, paths, tmp_path / "out.csv", ["encoder.layers=1"])


def test_a_large_job_or_a_ray_setting_goes_to_the_workers(baseline, paths, tmp_path, monkeypatch):
    with pytest.raises(pytest.fail.Exception, match="Ray was started"):
        prediction.predict(baseline, paths[0], tmp_path / "out.csv", ["ray.cpus=1"])
    monkeypatch.setattr(prediction, "RAY_FROM_HOURS", 10 / 3600)
    with pytest.raises(pytest.fail.Exception, match="Ray was started"):
        prediction.predict(baseline, paths, tmp_path / "out.csv")


@pytest.mark.parametrize("suffix", [".npz", ".parquet", ".scp"])
def test_embed_writes_the_encoders_own_vectors(suffix, small_sweep, held_out, tmp_path):
    import torch

    from evenvoice.corpora.audio import read_clip
    from evenvoice.encoders.checkpoints import locate
    from evenvoice.encoders.speakers import SpeakerEncoder

    encoder, clips, out = (
        small_sweep[3].partition("=")[2],
        pd.read_csv(held_out)[5:11],
        tmp_path / f"v{suffix}",
    )
    pd.concat([clips, pd.DataFrame({"id": ["a"], "path": ["lost.wav"]})]).to_csv(
        tmp_path / "m.csv", index=False
    )
    arguments = ["embed", tmp_path / "m.csv", "--out", out, "--encoder", encoder, "encoder.precision=fp32"]
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    found = read_embeddings(out)
    waves = [read_clip(Path(path)) for path in clips["path"]]
    expected = SpeakerEncoder(locate(encoder), torch.device("cpu"), "fp32").embed(waves)
    assert found.ids.tolist() == clips["id"].tolist() and np.allclose(found.vectors, expected, atol=1e-4)
    assert suffix == ".scp" or found.speakers.tolist() == clips["speaker"].tolist()
    assert pd.read_csv(f"{out}.skipped.csv")["id"].tolist() == ["a"]
