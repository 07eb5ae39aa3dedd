"""A small gallery keeps its vectors, and takes a code when it has grown."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from evenvoice import speaker_index
from evenvoice.errors import UserError
from evenvoice.index import updates
from evenvoice.speaker_index import SpeakerIndex
from evenvoice.store.embeddings import Embeddings, read_embeddings
from evenvoice.store.vectors import unit_rows
from index.conftest import all_bytes, assert_same_gallery, names


def stored(folder):
    return {path.name.split("-")[0]: path.read_bytes() for path in folder.glob("*.arrays")}


def alarms(index, clips, rate):
    return (index.search(clips.vectors, 1, false_alarms=rate).rows >= 0).mean()


@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize("others", [0, 3])
def test_removed_voices_leave_the_files_that_other_voices_would(voices, tmp_path, pool, others):
    for name, first in ("these", 100), ("those", 200):
        folder, clips = tmp_path / name, voices(range(first, first + 5), clips=3)
        speaker_index.build(folder, clips, pool=pool, bits=64)
        if others:
            speaker_index.add(folder, voices(range(others), clips=3))
        speaker_index.remove(folder, list(clips.ids if pool else clips.speakers))
    assert stored(tmp_path / "these") == stored(tmp_path / "those")
    assert len(SpeakerIndex.open(tmp_path / "these")) == others * (3 if pool else 1)


def test_a_removed_speakers_calibration_clips_go_too(voices, tmp_path):
    speaker_index.build(tmp_path, voices(range(5), clips=3))
    speaker_index.calibrate(tmp_path, clips := voices(range(4, 40), take=1))
    vector = unit_rows(clips.vectors)[0].astype(np.float16).tobytes()
    assert vector in all_bytes(tmp_path)
    speaker_index.remove(tmp_path, "speaker4")
    assert vector not in all_bytes(tmp_path)


def test_a_pool_erases_a_calibration_clip_by_its_recording_and_not_by_its_id(voices, tmp_path):
    pool, others = voices(range(30)), voices(range(100, 130))
    speaker_index.build(tmp_path, pool, pool=True)
    vectors = np.vstack([others.vectors, pool.vectors[0] * 1.0001])
    speaker_index.calibrate(tmp_path, Embeddings(np.r_[pool.ids, ["copy"]], vectors))
    kept = speaker_index.remove(tmp_path, list(pool.ids[:20])).contents.gallery.calibration.vectors
    np.testing.assert_allclose(kept, unit_rows(others.vectors), atol=1e-3)


@pytest.mark.parametrize(("trainers", "grows"), [(400, False), (400, True), (25, False)])
def test_a_training_speaker_who_is_enrolled_later_can_be_erased(
    voices, training, tmp_path, monkeypatch, trainers, grows
):
    monkeypatch.setattr(updates, "CODE_FROM", 500)
    monkeypatch.setattr(speaker_index, "BITS", 8)
    later, more = voices(range(29_000, 29_002), clips=3, take=1), voices(range(5, 500 if grows else 9))
    for name, first in ("erased", 0), ("never", 8):
        speaker_index.build(
            tmp_path / name, voices(range(5), clips=3), training.take(slice(first, 4 * trainers))
        )
    speaker_index.add(tmp_path / "erased", later)
    speaker_index.remove(tmp_path / "erased", list(later.speakers))
    for name in "erased", "never":
        assert ("8 bits" in str(speaker_index.add(tmp_path / name, more))) == grows
    assert stored(tmp_path / "erased") == stored(tmp_path / "never")


def test_a_code_that_was_learnt_from_the_entries_goes_with_the_last(voices, tmp_path, monkeypatch):
    monkeypatch.setattr(updates, "CODE_FROM", 10)
    assert "at 8 bits" in str(speaker_index.build(tmp_path, voices(range(5), clips=3), pool=True, bits=8))
    speaker_index.remove(tmp_path, sorted(names(tmp_path)))
    emptied = SpeakerIndex.open(tmp_path)
    assert str(emptied) == "0 clips as whole vectors"
    assert not emptied.contents.gallery.whitener.mean.any()


@pytest.mark.parametrize("trained", [False, True])
def test_a_grown_gallery_is_a_fresh_build_before_and_after_its_code(
    voices, training, tmp_path, monkeypatch, trained
):
    monkeypatch.setattr(updates, "CODE_FROM", 100)
    monkeypatch.setattr(speaker_index, "BITS", 32)
    clips, train, grown = voices(range(100), clips=3), training if trained else None, tmp_path / "grown"
    speaker_index.build(grown, clips.take(slice(15)), train)
    assert str(speaker_index.add(grown, clips.take(slice(15, 297)))) == "99 speakers as whole vectors"
    speaker_index.build(tmp_path / "small", clips.take(slice(297)), train)
    assert stored(grown) == stored(tmp_path / "small")
    assert str(speaker_index.add(grown, clips.take(slice(297, None)))) == "100 speakers at 32 bits"
    fresh = speaker_index.build(tmp_path / "coded", clips, train)
    assert stored(grown).keys() == {"model", "strangers", "shard", "directory"}
    queries = voices(range(100), take=1)
    for index in SpeakerIndex.open(grown), fresh:
        assert (index.names(index.search(queries.vectors, 1).rows[:, 0]) == queries.speakers).mean() > 0.95
    if trained:
        assert_same_gallery(SpeakerIndex.open(grown), fresh)


def test_the_search_is_exact_and_a_mean_has_all_its_clips(voices, tmp_path):
    clips, queries = voices(range(10), clips=40), voices(range(30), take=1).vectors
    index = speaker_index.build(tmp_path, clips)
    whitened = index.contents.gallery.whitener.queries
    means = unit_rows(clips.vectors).reshape(10, 40, -1).mean(axis=1)
    expected = whitened(unit_rows(queries)) @ whitened(means).T
    for mode in "auto", "scan", "probe":
        rows, scores = index.search(queries, 4, mode=mode)
        np.testing.assert_array_equal(rows, np.argsort(-expected)[:, :4])
        np.testing.assert_allclose(scores, -np.sort(-expected)[:, :4], atol=1e-5)
    assert len(index.contents.gallery.clips.owners) == 160
    with pytest.raises(UserError, match="both --bits and --train"):
        index.search(queries, mode="tree")


def test_a_calibrated_threshold_stays_right_as_the_gallery_grows_and_takes_a_code(
    voices, tmp_path, monkeypatch
):
    monkeypatch.setattr(updates, "CODE_FROM", 300)
    known, strangers = voices(range(20_000, 24_000)), voices(range(10_000, 15_000))
    speaker_index.build(tmp_path, voices(range(5), clips=3), bits=24)
    index = speaker_index.calibrate(tmp_path, known)
    assert alarms(index, strangers, 0.05) == pytest.approx(0.05, abs=0.012)
    for more in range(5, 200), range(200, 300):
        assert unit_rows(known.vectors)[0].astype(np.float16).tobytes() in all_bytes(tmp_path)
        index = speaker_index.add(tmp_path, voices(more, clips=3))
        assert alarms(index, strangers, 0.05) == pytest.approx(0.05, abs=0.012)
    assert "24 bits" in str(index)
    assert unit_rows(known.vectors)[0].astype(np.float16).tobytes() not in all_bytes(tmp_path)


def test_a_calibrated_gallery_can_be_emptied_and_filled(voices, tmp_path):
    speaker_index.build(tmp_path, voices([0], clips=3))
    speaker_index.calibrate(tmp_path, voices(range(1, 1000)))
    speaker_index.remove(tmp_path, "speaker0")
    assert speaker_index.search(tmp_path, voices([0]), false_alarms=0.05)["speaker"].item() == "unknown"
    index = speaker_index.add(tmp_path, voices([1], clips=3))
    assert alarms(index, voices(range(2000, 5000)), 0.05) == pytest.approx(0.05, abs=0.02)


def test_a_few_training_voices_are_not_learnt_by_heart(voices, tmp_path, caplog):
    clips = replace(voices(range(10), clips=4), splits=np.repeat(["train", "enroll"], 20))
    assert str(speaker_index.build(tmp_path, clips, bits=64)) == "5 speakers as whole vectors"
    assert "only 5 voices" in caplog.text


@pytest.mark.parametrize("named", [True, False])
def test_training_clips_of_the_enrolled_leave_nothing_behind(voices, tmp_path, named):
    for name, first in ("these", 100), ("those", 200):
        train = voices(range(first, first + 30), clips=4, take=1)
        enrolment = voices(range(first, first + 30), clips=3)
        speaker_index.build(tmp_path / name, enrolment, train if named else replace(train, speakers=None))
        speaker_index.remove(tmp_path / name, list(enrolment.speakers))
    assert stored(tmp_path / "these") == stored(tmp_path / "those")


def test_a_code_is_trained_on_the_speakers_who_are_not_enrolled(voices, training, tmp_path):
    enrolment = voices(range(29_000, 29_005), clips=3, take=1)
    for name, train in ("all", training), ("others", training.take(slice(20, None))):
        speaker_index.build(tmp_path / name, enrolment, train, bits=8)
    assert stored(tmp_path / "all") == stored(tmp_path / "others")


def test_five_real_speakers_and_402_more_match_a_fresh_build(shared, tmp_path):
    clips = read_embeddings(shared / "data/embeddings/speech-commands.npz")
    training = clips.take(clips.splits == "train")
    speaker_index.build(tmp_path, training.take(np.isin(training.speakers, np.unique(training.speakers)[:5])))
    assert len(speaker_index.add(tmp_path, clips)) == 407
    assert speaker_index.evaluate(tmp_path, clips)["top1"] > 0.71


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("is_enrolled_first", [True, False])
def test_an_enrolled_speaker_is_no_stranger_under_another_name(is_named, is_enrolled_first, voices, tmp_path):
    public, folders = voices(range(100, 160), clips=3), [tmp_path / "with", tmp_path / "without"]
    public = public if is_named else Embeddings(public.ids, public.vectors)
    for folder, strangers in zip(folders, [public, public.take(np.arange(3, len(public)))], strict=True):
        speaker_index.build(folder, voices(range(10), clips=3))
        steps = [
            partial(speaker_index.calibrate, folder, strangers),
            partial(speaker_index.add, folder, public.take(np.arange(3)), speaker="Bob"),
        ]
        for step in steps[:: -1 if is_enrolled_first else 1]:
            step()
    assert len({SpeakerIndex.open(folder).threshold(0.02) for folder in folders}) == 1
    speaker_index.remove(folders[0], "Bob")
    assert unit_rows(public.vectors)[0].astype(np.float16).tobytes() not in all_bytes(folders[0])


def test_an_index_whose_strangers_are_all_enrolled_promises_no_rate(voices, tmp_path):
    speaker_index.build(tmp_path, clips := voices(range(10), clips=3))
    with pytest.raises(UserError, match="too few voices"):
        speaker_index.calibrate(tmp_path, Embeddings(clips.ids, clips.vectors)).threshold(0.05)


def test_a_frequent_speaker_gets_no_codeword_of_their_own(shared, tmp_path):
    crowd, readers = (
        read_embeddings(shared / f"data/embeddings/{name}.npz")
        for name in ("speech-commands", "librispeech-dev-clean")
    )
    host, *others = sorted(set(readers.speakers), key=lambda name: (-(readers.speakers == name).sum(), name))
    enrolled = readers.vectors[readers.speakers == host][:-8]
    pairs = np.argsort(crowd.speakers, kind="stable").argsort() * 4200 // len(crowd)
    speakers = np.r_[pairs.astype(str), ["host"] * len(enrolled)]
    clips = Embeddings(np.arange(len(speakers)), np.r_[crowd.vectors, enrolled], speakers)
    speaker_index.build(tmp_path, clips, bits=16)
    coder = speaker_index.remove(tmp_path, "host").contents.gallery.whitener
    codewords = unit_rows(coder.code.codebooks.reshape(-1, len(coder.mean)))

    def likeness(name):
        voice = unit_rows(readers.vectors[readers.speakers == name][-8:]).mean(axis=0, keepdims=True)
        return (coder.frontend.entries(voice - coder.mean) @ codewords.T).max()

    assert likeness(host) < max(map(likeness, others)) + 0.05


def test_names_may_be_numbers(voices, tmp_path):
    clips = voices(range(3))
    speaker_index.build(tmp_path, Embeddings(clips.ids, clips.vectors, np.arange(3)))
    speaker_index.remove(tmp_path, [1])
    assert names(tmp_path) == {"0", "2"}
