import numpy as np
import pandas as pd
import pytest
import soundfile

from evenvoice.clustering.conversation import find_speakers
from evenvoice.corpora.rttm import read_rttm, rttm_text
from evenvoice.corpora.speech import Activity, activity
from evenvoice.errors import UserError
from evenvoice.store.embeddings import read_embeddings


@pytest.mark.parametrize(
    ("line", "recording", "speaker"),
    [
        ("SPEAKER call 1 1.500 2.250 <NA> <NA> SPEAKER_00 <NA> <NA>", "call", "SPEAKER_00"),
        ("SPEAKER call 1   1.500   2.250 <NA> <NA> speaker_0 <NA> <NA>", "call", "speaker_0"),
        ("SPEAKER\tcall\t1\t1,5\t2,25\t<NA>\t<NA>\t007\t<NA>", "call", "007"),
        ("speaker call 2 1 1.5 2.25 NA NA Ann Müller", "call 2", "Ann Müller"),
        ("SPEAKER 7 0 1.5 2.25 <NA> <NA> Speaker 2 <NA> <NA>", "7", "Speaker 2"),
        ("SPEAKER call A 1.5 2.25 <NA> <NA> NA 0.9 <NA>", "call", "NA"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_rttm_as_tools_and_people_write_it(line, recording, speaker, encoding, tmp_path):
    text = f";; a comment\r\nSPKR-INFO call 1 <NA> <NA> <NA> unknown ann <NA>\r\n\r\n {line} \r\n"
    (path := tmp_path / "turns.rttm").write_text(text, encoding, newline="")
    assert read_rttm(path).drop(columns=["audio_channel", "file"]).to_numpy().tolist() == [
        [recording, 1.5, 3.75, speaker]
    ]


@pytest.mark.parametrize("times", ["0:01 2", "-1 2", "1 -2", "1 nan", "1 1e999", "1"])
def test_a_bad_line_is_named(times, tmp_path):
    (path := tmp_path / "turns.rttm").write_text(f"\nSPEAKER call 1 {times} <NA> <NA> ann <NA> <NA>\n")
    with pytest.raises(UserError, match="line 2"):
        read_rttm(path)


def test_two_lines_that_ran_together_are_not_taken_for_a_name(tmp_path):
    (path := tmp_path / "turns.rttm").write_text("SPEAKER call 1 1 2 <NA> <NA> ann <NA> <NA>" * 2)
    with pytest.raises(UserError, match="is no turn"):
        read_rttm(path)


def test_pyannote_reads_what_is_written(tmp_path):
    from pyannote.database.util import load_rttm

    turns = pd.DataFrame({"path": ["/a/x.wav", "/b/x.wav", "/b/my y.wav"], "start": 1.25, "end": 3.5})
    (path := tmp_path / "turns.rttm").write_text(rttm_text(turns.assign(speaker=["Ann\nB", "bo", None])))
    read = {name: next(own.itertracks(yield_label=True)) for name, own in load_rttm(path).items()}
    assert {name: (span.start, span.end, who) for name, (span, _, who) in read.items()} == {
        "/a/x.wav": (1.25, 3.5, "Ann_B"),
        "/b/x.wav": (1.25, 3.5, "bo"),
        "my_y": (1.25, 3.5, "unknown"),
    }


@pytest.mark.parametrize("seed", range(10))
def test_pieces_cover_the_stretches_and_none_is_long(seed):
    random = np.random.default_rng(seed)
    speech = random.random(60).repeat(random.choice([1, 3, 8, 200], 60))[: seed * 300 + 1]
    found = Activity(5, speech, random.random(len(speech)))
    stretches, pieces = found.stretches(), found.pieces()
    assert np.diff(pieces).sum() == pytest.approx(np.diff(stretches).sum())
    assert np.isin(stretches, pieces).all() and (np.diff(pieces) < 2.41).all()
    assert (np.diff(stretches.ravel()) > 0.19).all()


def test_a_damaged_stretch_is_not_taken_for_a_pause(tmp_path):
    samples = np.zeros(64 * 16_000)
    samples[-5000] = np.nan
    soundfile.write(path := tmp_path / "damaged.wav", samples, 16_000, "FLOAT")
    assert activity(path, 0, 64, None).stretches().tolist() == [[32, 64]]


def spans(count):
    return 3.0 * np.arange(count)[:, None] + [0, 2]


@pytest.mark.parametrize("times", [1, 12])
@pytest.mark.parametrize("clips", [[80], [70, 60], [60, 30, 20, 8]])
def test_real_voices_are_counted_and_parted_whatever_their_emotion_and_repeats(clips, times, shared):
    voices, random = read_embeddings(shared / "data/embeddings/crema-d.npz"), np.random.default_rng(0)
    cast = np.unique(voices.speakers[voices.splits == "train"])
    rows = [
        random.permutation(np.flatnonzero(voices.speakers == one))[:n]
        for one, n in zip(cast, clips, strict=False)
    ]
    rows = random.permutation(np.concatenate(rows * times))
    heard = voices.vectors[rows] * random.normal(1, 0.1, voices.vectors[rows].shape)
    found = find_speakers(heard, spans(len(rows)))
    shared_clips = pd.crosstab(found, voices.speakers[rows])
    assert len(shared_clips) == len(clips) and shared_clips.max().sum() > 0.95 * len(rows)


@pytest.mark.parametrize("pieces", [1, 2, 3, 30])
@pytest.mark.parametrize("count", [None, 1, 2, 5])
def test_few_or_equal_pieces_get_speakers_in_their_order(pieces, count):
    varied = find_speakers(np.random.default_rng(0).normal(size=(pieces, 8)), spans(pieces), count)
    assert varied.tolist() == pd.factorize(varied)[0].tolist()
    assert not count or varied.max() + 1 == min(count, pieces)
    assert count or not find_speakers(np.ones((pieces, 8)), spans(pieces)).any()
