import io
import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest
import soundfile
from typer.testing import CliRunner

from evenvoice import prediction, speaker_index
from evenvoice.bundles.format import Calibration, read_description
from evenvoice.cli import app
from evenvoice.clustering.pseudo_speakers import ClusterSettings
from evenvoice.corpora.manifest import read_manifest
from evenvoice.errors import UserError
from turns.conftest import RATE, say

RATINGS = ["valence_pred", "stress_pred"]
stand_in = pytest.mark.usefixtures("loudness_is_speech")


@pytest.fixture(scope="module")
def model(bundle, encoder):
    return prediction.load_model(bundle, {"encoder.speaker": encoder})


@pytest.fixture
def rttm(lines, tmp_path):
    text = "".join(f"SPEAKER my_call 1 {a} {b - a} <NA> <NA> {who} <NA> <NA>\n" for who, a, b in lines)
    (path := tmp_path / "given.rttm").write_text(text)
    return path


@pytest.fixture(scope="module")
def enrolment(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("enrolment"), ["ann", "bo"] * 3
    for at, name in enumerate(names):
        soundfile.write(folder / f"{at}.wav", say([(name, 0.3, 2)], 2.3, seed=at + 1), RATE)
    return pd.DataFrame({"id": list("012345"), "path": sorted(map(str, folder.iterdir())), "speaker": names})


def times(lines):
    return np.array([line[1:] for line in lines])


def test_silero_finds_real_speech_and_no_silence_or_noise(model, shared):
    import torch

    with tarfile.open(min((shared / "data/crema-d").glob("audio-*.tar"))) as archive:
        first, second = (
            soundfile.read(io.BytesIO(archive.extractfile(archive.next()).read()))[0] for _ in "12"
        )
    noise, threads = np.random.default_rng(0).normal(0, 0.05, 31 * RATE), torch.get_num_threads()
    talk = np.concatenate([noise, first, np.zeros(40 * RATE), second / 30])
    table = model.predict([talk, noise], RATE)
    assert table[RATINGS].notna().all(axis=1).tolist() == [True, True, False]
    clips = 31 + np.cumsum([0, len(first), 40 * RATE, len(second)]).reshape(2, 2) / RATE
    inside = (table[["start", "end"]].to_numpy()[:2] - clips) * [1, -1]
    assert inside.min() > -0.1 and inside.max() < 0.9
    assert torch.get_num_threads() == threads


@stand_in
def test_a_long_recording_is_cut_at_its_pauses_and_a_short_one_on_request(model, call, lines):
    table = model.predict(call)
    assert table[["start", "end"]].to_numpy() == pytest.approx(times(lines), abs=0.05)
    assert "speaker" not in table and len(model.predict(call, window=11)) == 3
    short = say([("ann", 1, 2), ("ann", 3, 10)], 11)
    assert len(model.predict(short, RATE)) == 1
    cut = model.predict(short, RATE, at_pauses=True)
    assert len(cut) > 3 and (cut["end"] - cut["start"]).max() <= model.bundle.lengths.longest


def test_a_given_turn_is_rated_with_some_of_the_pauses_around_it(model, call, lines, rttm):
    table, wave = model.predict(call, rttm=rttm), soundfile.read(call)[0]
    assert list(table[["speaker", "start", "end"]].itertuples(index=False)) == lines
    clips = [wave[round((start - 0.3) * RATE) : round((end + 0.3) * RATE)] for _, start, end in lines]
    assert np.allclose(table[RATINGS], model.predict(clips, RATE)[RATINGS], atol=1e-4)
    windows = model.predict(call, rttm=rttm, window=1)
    assert windows["speaker"].tolist() == table["speaker"].repeat(2).tolist() and windows["id"].is_unique


def test_windows_keep_the_pauses_around_their_turn(model, call, tmp_path):
    text = "SPEAKER my_call 1 1 1.5 <NA> <NA> ann\nSPEAKER my_call 1 6 4 <NA> <NA> bo\n"
    (path := tmp_path / "turns.rttm").write_text(text)
    table, wave = model.predict(call, rttm=path, window=2), soundfile.read(call)[0]
    assert table[["start", "end"]].to_numpy().tolist() == [[1, 2.5], [6, 8], [8, 10]]
    clips = [
        wave[round(start * RATE) : round(end * RATE)] for start, end in [(0.7, 2.8), (5.7, 8), (8, 10.3)]
    ]
    assert np.allclose(table[RATINGS], model.predict(clips, RATE)[RATINGS], atol=1e-4)


def test_given_turns_stay_on_their_channel(bundle, tmp_path):
    sides = np.stack([say([("ann", 1, 3)], 7), say([("bo", 4, 6)], 7)], 1)
    soundfile.write(call := tmp_path / "call.wav", sides, RATE)
    text = "SPEAKER call {} 1 2 <NA> <NA> ann\nSPEAKER call {} 4 2 <NA> <NA> bo\n"
    (path := tmp_path / "turns.rttm").write_text(text.format(1, 2))
    clips = pd.DataFrame({"id": ["left", "right"], "path": str(call), "audio_channel": [1, 2]})
    table = prediction.predict(bundle, clips, rttm=path, by_channel=True)
    assert table["id"].tolist() == ["left@00001.000", "right@00004.000"]
    path.write_text(text.format(0, 1))
    with pytest.raises(UserError, match="counts from 1"):
        prediction.predict(bundle, call, rttm=path, by_channel=True)


def test_overlapping_brief_and_late_turns(model, call, tmp_path):
    spans = [(1, 2, "ann"), (1, 3, "bo"), (5, 0.02, "ann"), (32, 1.2, "bo")]
    text = "".join(f"SPEAKER waveform 1 {a} {b} <NA> <NA> {who} <NA> <NA>\n" for a, b, who in spans)
    (path := tmp_path / "turns.rttm").write_text(text)
    table = model.predict(call, rttm=path, ids=["c"])
    assert table["id"].tolist() == ["c@00001.000", "c@00001.000-2", "c@00032.000"]
    assert table["end"].tolist() == [3, 4, 33] and table[RATINGS].notna().all(axis=None)
    path.write_text(text.replace("32", "320"))
    with pytest.raises(UserError, match=r"lasts 33 s, but its turns in the RTTM go on until 321\.2 s"):
        model.predict(call, rttm=path)


def test_a_tools_labels_hold_within_a_recording_and_names_across_them(bundle, call, tmp_path):
    calls = [shutil.copy(call, tmp_path / f"{name}.wav") for name in "abc"]
    for name in "ab":
        text = f"SPEAKER {name} 1 1 2 <NA> <NA> SPEAKER_00 <NA> <NA>\nSPEAKER {name} 1 4 2 <NA> <NA> 007\n"
        (tmp_path / f"{name}.rttm").write_text(text)
    table = prediction.predict(bundle, calls, tmp_path / "out.csv", rttm=tmp_path)
    assert table["speaker"].tolist() == [f"{calls[0]}:SPEAKER_00", "007", f"{calls[1]}:SPEAKER_00", "007"]
    assert pd.read_csv(tmp_path / "out.csv.skipped.csv")["reason"].item() == "the RTTM has no turns of it"
    with pytest.raises(UserError, match="of no given recording"):
        prediction.predict(bundle, calls[2], rttm=tmp_path)


def test_rttm_files_that_do_not_name_their_recordings_go_by_their_own_names(model, call, tmp_path):
    calls = [shutil.copy(call, tmp_path / f"{name}.wav") for name in "abc"]
    for name, start in ("a", 1), ("b", 4):
        (tmp_path / f"{name}.rttm").write_text(f"SPEAKER waveform 1 {start} 2 <NA> <NA> ann <NA> <NA>")
    assert model.predict(calls[0], rttm=tmp_path)["start"].tolist() == [1]
    assert model.predict(calls[:2], rttm=tmp_path)["start"].tolist() == [1, 4]
    with pytest.raises(UserError, match="of no given recording"):
        model.predict(calls[2], rttm=tmp_path)


def test_a_tools_label_holds_for_all_the_segments_of_a_file(bundle, call, tmp_path):
    (path := tmp_path / "turns.rttm").write_text("SPEAKER my_call 1 1 8 <NA> <NA> SPEAKER_00 <NA> <NA>")
    segments = pd.DataFrame({"id": ["q1", "q2"], "path": str(call), "start": [0, 5], "end": [5, 10]})
    assert prediction.predict(bundle, segments, rttm=path)["speaker"].tolist() == ["SPEAKER_00"] * 2


@stand_in
def test_a_channel_that_a_file_lacks_is_listed_and_the_others_stay_whole_numbers(bundle, call, tmp_path):
    sides = np.stack([say([("ann", 1, 3)], 7), say([("bo", 4, 6)], 7, seed=1)], 1)
    soundfile.write(path := tmp_path / "two.wav", sides, RATE)
    clips = pd.DataFrame({"id": list("abc"), "path": [path, path, call], "audio_channel": [2, 3, None]})
    prediction.predict(bundle, clips.astype({"path": str}), tmp_path / "out.csv", by_channel=True)
    assert pd.read_csv(tmp_path / "out.csv", dtype=str)["audio_channel"].tolist() == ["2"]
    assert "no channel 3" in pd.read_csv(tmp_path / "out.csv.skipped.csv")["reason"][0]


@stand_in
def test_diarizing_finds_each_turn_and_its_speaker(model, call, lines):
    table = model.predict(call, diarize=True)
    assert table[["start", "end"]].to_numpy() == pytest.approx(times(lines), abs=0.05)
    numbers = {"ann": "speaker1", "bo": "speaker2", "cy": "speaker3"}
    assert table["speaker"].tolist() == [numbers[line[0]] for line in lines]
    assert model.predict(call, num_speakers=2)["speaker"].nunique() == 2
    monologue = model.predict([say([("ann", 1, 9)], 10), np.zeros(RATE)], RATE, num_speakers=1)
    assert monologue["speaker"].fillna("").tolist() == ["0:speaker1", ""]
    assert monologue["end"][0] == pytest.approx(9, abs=0.05)


@stand_in
def test_each_channel_is_a_speaker_and_what_it_overhears_is_left_out(model, tmp_path):
    left, right = say([("ann", 1, 3), ("ann", 7, 9)], 10), say([("bo", 4, 6), ("bo", 8, 9.5)], 10, seed=1)
    sides = np.stack([left + 0.1 * right, right + 0.1 * left], 1)
    table = model.predict(sides, RATE, by_channel=True)
    assert table["speaker"].tolist() == ["channel1", "channel2", "channel1", "channel2"]
    assert table["start"].tolist() == pytest.approx([1, 4, 7, 8], abs=0.12)
    alone = model.predict(sides[:, 1], RATE, window=0, rttm=_as_rttm(table.iloc[1], tmp_path))
    assert np.allclose(table.loc[[1], RATINGS], alone[RATINGS], atol=1e-4)
    for samples, why in (left, "only one channel"), (np.stack([left, left], 1), "share most of their speech"):
        with pytest.raises(UserError, match=why):
            model.predict(samples, RATE, by_channel=True)


def _as_rttm(turn, folder):
    (path := folder / "one.rttm").write_text(f"SPEAKER 0 1 {turn.start} {turn.end - turn.start} <NA> <NA> x")
    return path


@stand_in
def test_an_index_names_its_speakers_with_its_own_encoder(
    bundle, encoder, enrolment, call, lines, rttm, tmp_path
):
    from tiny_checkpoints import save_onnx

    speaker_index.build(index := tmp_path / "index", enrolment, encoder=encoder)
    expected = [line[0].replace("cy", "unknown1") for line in lines]
    assert prediction.predict(bundle, call, index=index)["speaker"].tolist() == expected
    other = {"encoder.speaker": str(save_onnx(tmp_path / "other.onnx", bands=40))}
    assert prediction.predict(bundle, call, None, other, index=index)["speaker"].tolist() == expected
    strict = prediction.predict(bundle, call, index=index, min_score=1)
    assert set(strict["speaker"]) == {"unknown1", "unknown2", "unknown3"}
    rttm.write_text(rttm.read_text().replace("ann", "host").replace("bo", "SPEAKER_01"))
    named = prediction.predict(bundle, call, rttm=rttm, index=index)
    assert named["speaker"].tolist() == [line[0] for line in lines]


def test_an_index_of_given_embeddings_needs_its_encoder_named(
    bundle, encoder, enrolment, call, rttm, tmp_path
):
    voices = prediction.embed(enrolment, tmp_path / "voices.npz", encoder=encoder)
    speaker_index.build(index := tmp_path / "index", voices)
    with pytest.raises(UserError, match="records no speaker encoder"):
        prediction.predict(bundle, call, index=index)
    rttm.write_text(rttm.read_text().replace("ann", "A").replace("cy", "C"))
    table = prediction.predict(bundle, call, None, {"encoder.speaker": encoder}, rttm=rttm, index=index)
    assert set(table["speaker"]) == {"ann", "bo", "unknown1"}


def test_a_calibrated_model_goes_by_the_turns_speakers(bundle, call, rttm, tmp_path):
    folder = shutil.copytree(bundle, tmp_path / "model")
    calibration = Calibration(
        shares=(1, 1), by_default=True, clustering=ClusterSettings(), embeddings="given"
    )
    described = read_description(folder).model_copy(update={"calibration": calibration})
    (folder / "bundle.json").write_text(described.model_dump_json())
    model = prediction.load_model(folder)
    default, by_speakers, plain = (
        model.predict(call, rttm=rttm, calibrate=way)[RATINGS] for way in (None, "speakers", "none")
    )
    assert default.equals(by_speakers) and not default.equals(plain)
    rttm.write_text("SPEAKER my_call 1 1 2 <NA> <NA> <NA> <NA> <NA>")
    with pytest.raises(UserError, match="embeddings"):
        model.predict(call, rttm=rttm)


@stand_in
def test_the_command_writes_a_table_rttm_a_picture_and_a_summary(bundle, encoder, call, rttm, tmp_path):
    out, found, plot = tmp_path / "turns.csv", tmp_path / "found.rttm", tmp_path / "turns.svg"
    arguments = ["predict", bundle, call, f"encoder.speaker={encoder}", "--diarize", "--out", out]
    for _ in "12":
        more = ["--out-turns", found, "--plot", plot]
        result = CliRunner().invoke(app, list(map(str, arguments + more)), catch_exceptions=False)
    table = pd.read_csv(out)
    assert list(table)[:5] == ["id", "path", "start", "end", "speaker"]
    assert not [name for name in table if name.startswith("_")]
    assert result.stdout.splitlines()[-3].split()[:2] == ["speaker1", "5"]
    assert "speaker3" in plot.read_text()
    again = prediction.predict(bundle, call, rttm=found)
    pd.testing.assert_frame_equal(again, table, atol=1e-4)
    with pytest.raises(UserError, match="would be overwritten"):
        prediction.predict(bundle, call, out_turns=rttm)
    with pytest.raises(UserError, match="is one of the inputs"):
        prediction.predict(bundle, call, rttm=tmp_path, out_turns=found)


@stand_in
def test_speakers_that_were_added_to_an_output_are_not_lost(bundle, call, tmp_path):
    prediction.predict(bundle, call, out := tmp_path / "turns.csv", at_pauses=True)
    (table := pd.read_csv(out)).insert(1, "speaker", "ann")
    table.to_csv(out, index=False)
    with pytest.raises(UserError, match="'speaker' would be lost"):
        prediction.predict(bundle, call, out, at_pauses=True)


def test_a_summary_weighs_turns_by_their_length():
    turns = pd.DataFrame({"start": [0, 1, 5, 6.0], "end": [1, 4, 6, 9.0], "speaker": ["b", "b", "a", "a"]})
    turns = turns.assign(mood_pred=["sad", "glad", "sad", None], valence_pred=[1, 5, 2, np.nan])
    assert prediction.speaker_summary(turns).to_numpy().tolist() == [
        ["b", 2, 4, 0.8, "glad", 4],
        ["a", 1, 1, 0.2, "sad", 2],
    ]


@stand_in
def test_embed_prepares_a_corpus(encoder, call, lines, tmp_path):
    assert len(prediction.embed(call, tmp_path / "whole.npz", encoder=encoder)) == 1
    manifest = tmp_path / "corpus.csv"
    voices = prediction.embed(call, tmp_path / "turns.npz", encoder=encoder, diarize=True, out_turns=manifest)
    clips = read_manifest([manifest])
    assert clips["id"].tolist() == voices.ids.tolist() and clips["speaker"][0] == f"{call}:speaker1"
    assert clips[["start", "end"]].to_numpy() == pytest.approx(times(lines), abs=0.05)


@stand_in
def test_embed_replaces_its_kaldi_archive_of_the_same_recordings_turns(encoder, call, lines, tmp_path):
    first, other = (shutil.copy(call, tmp_path / f"{name}.wav") for name in "ab")
    for _ in "12":
        voices = prediction.embed(first, tmp_path / "turns.ark", encoder=encoder, at_pauses=True)
    assert len(voices) == len(lines)
    with pytest.raises(UserError, match="would be overwritten"):
        prediction.embed(other, tmp_path / "turns.ark", encoder=encoder, at_pauses=True)


@stand_in
def test_the_index_enrols_and_searches_the_speakers_of_recordings(encoder, call, rttm, tmp_path):
    arguments = ["index", "build", index := tmp_path / "index", call, "--rttm", rttm, "--encoder", encoder]
    assert "3 speakers" in CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
    hits = speaker_index.search(index, call, k=1, diarize=True, by_speaker=True)
    assert hits["query"][0] == f"{call}:speaker1" and hits["speaker"].tolist() == ["ann", "bo", "cy"]
    assert len(speaker_index.add(index, call, speaker="all", at_pauses=True)) == 4
    with pytest.raises(UserError, match="everyone in the recording as dee"):
        speaker_index.add(index, call, speaker="dee", diarize=True)
    with pytest.raises(UserError, match="everyone in the recording as dee"):
        speaker_index.build(tmp_path / "new", call, speaker="dee", rttm=rttm, encoder=encoder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"diarize": True, "by_channel": True}, "Leave out --diarize"),
        ({"num_speakers": 0}, "whole number from 1"),
        ({"min_score": 0.5}, "with --index"),
        ({"rttm": "missing.rttm"}, "no file or folder"),
        ({"plot": "turns.gif"}, r"\.png, \.svg or \.pdf"),
        ({"out_turns": "turns.txt"}, r"\.rttm or a \.csv"),
        ({"out": "turns.csv", "out_turns": "turns.csv"}, "same file"),
    ],
)
def test_mistakes_are_named(options, message, bundle, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        prediction.predict(bundle, call, **options)
