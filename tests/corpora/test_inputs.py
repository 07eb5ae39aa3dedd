import os
from pathlib import Path

import pytest

from evenvoice.corpora.inputs import gather_clips
from evenvoice.errors import UserError


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "one/wav/a.wav", "one/wav/deep/a.FLAC", "one/wav/notes.txt", "two/wav/a.wav", "loose":
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("two/clips.csv").write_text("id,path,speaker\nfirst,wav/a.wav,anna\n")


def paths_by_id(*inputs):
    clips = gather_clips([Path(name) for name in inputs])
    return {
        clip: path.removeprefix(f"{Path.cwd()}/")
        for clip, path in zip(clips["id"], clips["path"], strict=True)
    }


def test_files_folders_and_manifests_mix():
    assert paths_by_id("loose", "one/wav", "two/clips.csv", "loose") == {
        "first": "two/wav/a.wav",
        "loose": "loose",
        "wav/a.wav": "one/wav/a.wav",
        "wav/deep/a.FLAC": "one/wav/deep/a.FLAC",
    }
    speakers = gather_clips([Path("loose"), Path("two/clips.csv")])["speaker"]
    assert speakers.fillna("").tolist() == ["anna", ""]


def test_folders_of_one_name_give_different_ids():
    assert list(paths_by_id("one/wav", "two/wav")) == [
        "one/wav/a.wav",
        "one/wav/deep/a.FLAC",
        "two/wav/a.wav",
    ]


def test_a_file_inside_a_given_folder_counts_once(monkeypatch):
    assert list(paths_by_id("two", "two/wav/a.wav")) == ["two/wav/a.wav"]
    monkeypatch.chdir("two")
    assert list(paths_by_id(".")) == ["two/wav/a.wav"]


def test_mistakes_are_named():
    Path("empty").mkdir()
    Path("clash.csv").write_text("id,path\nloose,two/wav/a.wav\n")
    Path(os.fsdecode(b"one/caf\xe9.wav")).touch()
    for inputs, message in {
        (): "No clip is given",
        ("absent.wav",): "no file or folder absent.wav",
        ("empty",): "holds no audio file",
        ("clash.csv", "loose"): "'loose' is given twice",
        ("one",): "not UTF-8",
    }.items():
        with pytest.raises(UserError, match=message):
            paths_by_id(*inputs)
