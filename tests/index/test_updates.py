import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from evenvoice import speaker_index
from evenvoice.errors import UserError
from evenvoice.index import clips as clips_module
from evenvoice.index import files, rewriting, updates
from evenvoice.index.mapped import MappedArray
from evenvoice.speaker_index import SpeakerIndex
from evenvoice.store.vectors import unit_rows
from index.conftest import all_bytes, all_rows, assert_same_gallery, names


def test_an_entry_codes_the_mean_of_its_unit_clips(enrolled, voices):
    index = SpeakerIndex.open(enrolled)
    means = unit_rows(voices(range(200), clips=3).vectors).reshape(200, 3, -1).mean(axis=1)
    numbers = [int(name.removeprefix("speaker")) for name in index.names(np.arange(200))]
    expected = index.contents.gallery.whitener.voiceprints(means[numbers]).codes
    np.testing.assert_array_equal(all_rows(index).prints.codes, expected)


def test_adding_and_removing_give_the_gallery_of_a_fresh_build(index, enrolled, voices, training, tmp_path):
    everyone = voices(range(200), clips=3)
    speaker_index.remove(index, [f"speaker{number}" for number in range(100, 200)])
    assert_same_gallery(
        SpeakerIndex.open(index),
        speaker_index.build(tmp_path / "half", everyone.take(slice(300)), training, bits=64),
    )
    assert_same_gallery(
        speaker_index.add(index, everyone.take(slice(300, None))), SpeakerIndex.open(enrolled)
    )


def test_queries_in_the_same_file_do_not_train_the_code(voices, tmp_path, monkeypatch):
    monkeypatch.setattr(updates, "CODE_FROM", 40)
    clips = replace(voices(range(40), clips=3), splits=np.tile(["enroll", "enroll", "query"], 40))
    assert_same_gallery(
        speaker_index.build(tmp_path / "both", clips, bits=16),
        speaker_index.build(tmp_path / "alone", clips.take(clips.splits == "enroll"), bits=16),
    )


def test_an_enrolled_speaker_is_replaced_only_on_request(index, voices):
    before, other_voice = all_bytes(index), voices([5000], clips=3)
    with pytest.raises(UserError, match="'speaker3' is in the index already"):
        speaker_index.add(index, other_voice, speaker="speaker3")
    with pytest.raises(UserError, match="'nobody' is not in the index"):
        speaker_index.remove(index, ["speaker1", "nobody"])
    with pytest.raises(UserError, match="is an index already"):
        speaker_index.build(index, other_voice)
    assert all_bytes(index) == before
    assert len(speaker_index.add(index, other_voice, speaker="speaker3", replace=True)) == 200
    assert speaker_index.search(index, voices([5000], take=1), 1)["speaker"].item() == "speaker3"


def test_remove_erases_the_name_the_code_and_the_vector(voices, training, tmp_path):
    folder = tmp_path / "index"
    before = speaker_index.build(folder, voices(range(70)), training, bits=64, keep_vectors=True)
    name, prints = before.names(np.array([0]))[0], all_rows(before).prints
    code, vector = prints.codes[0].tobytes(), prints.vectors[0].tobytes()
    assert vector in all_bytes(folder)
    blocks = speaker_index.remove(folder, name).contents.gallery.shard(0).blocks
    assert vector not in all_bytes(folder)
    assert code not in blocks.transpose(0, 2, 1).tobytes()
    assert names(folder) == {f"speaker{number}" for number in range(70)} - {name}
    assert len(list(folder.glob("shard-*"))) == 1
    assert folder.stat().st_mode & 0o077 == 0


def test_an_emptied_index_invents_no_hit_and_fills_again(index, voices):
    speaker_index.remove(index, sorted(names(index)))
    assert b"speaker1" not in all_bytes(index)
    hits = speaker_index.search(index, voices(range(3)))
    assert hits["speaker"].tolist() == ["unknown"] * 3
    assert hits["score"].isna().all()
    speaker_index.add(index, voices([1]))
    assert speaker_index.search(index, voices(range(3)))["speaker"].tolist() == ["speaker1"] * 3


def test_writers_at_once_lose_nothing_and_readers_see_whole_indexes(index, voices):
    sizes = []
    with ThreadPoolExecutor(4) as threads:
        writers = [threads.submit(speaker_index.add, index, voices([1000 + at])) for at in range(12)]
        while not all(writer.done() for writer in writers):
            sizes.append(len(names(index)))
    assert sorted(len(writer.result()) for writer in writers) == list(range(201, 213))
    assert sizes == sorted(sizes)
    assert {f"speaker{1000 + at}" for at in range(12)} < names(index)


@pytest.mark.parametrize("survives", [True, False])
def test_a_killed_writer_leaves_a_whole_index_and_the_next_cleans_up(index, survives):
    script = (
        "import os, signal, sys; from evenvoice import speaker_index; from evenvoice.index import files\n"
        "write, kill = files.write_text, lambda: os.kill(os.getpid(), signal.SIGKILL)\n"
        f"files.write_text = lambda *text: ({survives} or write(*text), kill())\n"
        "speaker_index.remove(sys.argv[1], 'speaker199')"
    )
    assert subprocess.run([sys.executable, "-c", script, index]).returncode == -signal.SIGKILL
    assert len(names(index)) == 199 + survives
    assert len(list(index.glob("shard-*"))) == 2
    speaker_index.remove(index, "speaker198")
    assert b"speaker198" not in all_bytes(index)
    assert (b"speaker199" in all_bytes(index)) == survives


def test_a_full_disk_changes_nothing(index, voices, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    before = all_bytes(index)
    monkeypatch.setattr(files, "write_text", full)
    with pytest.raises(OSError, match="No space"):
        speaker_index.add(index, voices([1000]))
    assert all_bytes(index) == before


@pytest.mark.parametrize("kind", ["shard", "directory", "model", "strangers"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes().replace(b")", b" ")),
    ],
)
def test_a_damaged_file_is_refused(index, kind, damage):
    damage(next(index.glob(f"{kind}-*")))
    with pytest.raises(UserError, match="is damaged"):
        SpeakerIndex.open(index)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "{",
        lambda text: text.replace('"bits":64', '"bits":128'),
        lambda text: text.replace('"entries":200', '"entries":900'),
        lambda text: text.replace('"entries":200', '"entries":900').replace(",200]", ",900]"),
        lambda text: text.replace(",0,200]", ",7,200]"),
        lambda text: text.replace('"shard-', '"../shard-'),
    ],
)
def test_a_damaged_header_is_refused(index, change):
    (index / "index.json").write_text(change((index / "index.json").read_text()))
    with pytest.raises(UserError, match="is damaged"):
        SpeakerIndex.open(index)


def test_a_long_name_costs_its_own_length(index, voices):
    before, name = len(all_bytes(index)), "é" * 1000
    speaker_index.add(index, voices([1000]), speaker=name)
    assert speaker_index.search(index, voices([1000], take=1), 1)["speaker"].item() == name
    assert 2000 < len(all_bytes(index)) - before < 2500
    speaker_index.remove(index, name)
    assert len(all_bytes(index)) - before < 200


def test_other_folders_and_newer_formats_are_left_alone(index, voices, tmp_path):
    header = json.loads((index / "index.json").read_text())
    (index / "index.json").write_text(json.dumps(header | {"format": 4}))
    with pytest.raises(UserError, match="has format 4"):
        speaker_index.remove(index, "speaker1")
    with pytest.raises(UserError, match="exists and is no index"):
        speaker_index.build(tmp_path, voices([1]), overwrite=True)
    with pytest.raises(UserError, match="is no index"):
        speaker_index.add(tmp_path, voices([1]))
    assert [path.name for path in tmp_path.iterdir()] == ["index"]


def test_a_file_read_in_parts_gives_the_same_index(enrolled, voices, training, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(clips_module, "MAPPED_FROM_BYTES", 0)
    monkeypatch.setattr(rewriting, "_ENTRIES_A_BLOCK", 64)
    clips = voices(range(200), clips=3).take(np.random.default_rng(0).permutation(600))
    path = saved("clips.npz", clips)
    assert isinstance(clips_module.read_clips(path).matrix, MappedArray)
    assert_same_gallery(
        speaker_index.build(tmp_path / "a", path, training, bits=64), SpeakerIndex.open(enrolled)
    )
    clips.vectors[431] = np.nan
    with pytest.raises(UserError, match=rf"bad.npz: Embedding row 431 \(id '{clips.ids[431]}'\) has a NaN"):
        speaker_index.build(tmp_path / "b", saved("bad.npz", clips), training, bits=8)
    assert not (tmp_path / "b").exists()


def test_a_clip_without_a_speaker_is_not_enrolled_unnoticed(index, voices):
    clips = replace(voices([1000, 1001]), speakers=np.array(["anna", ""]))
    with pytest.raises(UserError, match="'take0-1001-0' has no speaker"):
        speaker_index.add(index, clips)
