import shlex

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_trees import write_clip, write_lines
from evenvoice.cli import main
from evenvoice.corpora.manifest import read_manifest
from evenvoice.corpora.splitting import disjoint_split
from evenvoice.errors import UserError


@pytest.fixture
def table(tmp_path):
    """Writes a table beside the folder `clips`, which has a.wav, b.wav and c.wav."""
    for name in "abc":
        write_clip(tmp_path / f"study/clips/{name}.wav", 1)
    return lambda *lines: write_lines(tmp_path / "study/ratings.csv", *lines)


def test_a_spreadsheet_and_a_folder_are_one_command(table, tmp_path, monkeypatch, capsys):
    rows = [
        "a;Ann;F;1;4;x",
        "B.WAV;Ben;M;5,5;;",
        "c.wav;Cy;Female ;7;1;",
        "gone.wav;Cy;f;2;2;",
        ";;;3;3;mean",
    ]
    table("Listening test;;", "", "File name;Actor;Sex;Mean V;Activation;Note", *rows)
    monkeypatch.chdir(tmp_path)
    command = 'import table study/ratings.csv --audio study/clips --scale 1 7 --out "my runs/m.csv"'
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(command + ' --column speaker=Actor --column "valence=Mean V"'))
    clips = read_manifest([tmp_path / "my runs/m.csv"])
    assert sorted(clips.pop("split")) == ["test", "train", "valid"]
    assert clips.astype(object).fillna("").to_numpy().tolist() == [
        ["B", f"{tmp_path}/study/clips/b.wav", "Ben", "male", 0.5, "", "1 to 7", ""],
        ["a", f"{tmp_path}/study/clips/a.wav", "Ann", "female", -1, 0, "1 to 7", "x"],
        ["c", f"{tmp_path}/study/clips/c.wav", "Cy", "female", 1, -1, "1 to 7", ""],
    ]
    assert pd.read_csv(tmp_path / "my runs/m.dropped.csv")["row"].tolist() == [8, 7]
    printed = capsys.readouterr().out
    assert "1  no file under --audio has this name" in printed
    assert printed.endswith("the train split needs two different labels or more.\nWrote my runs/m.csv.\n")


@pytest.mark.parametrize("out", ["elsewhere/m.csv", "m.parquet"])
def test_relative_paths_start_from_the_tables_folder(table, imported, tmp_path, out):
    result = imported("table", table("path,arousal", r"clips\a.wav,-1", "./clips/b.wav,0.25"), out)
    assert result.manifest["arousal"].tolist() == [0.25, -1]
    assert result.dropped.empty
    assert "label_scale" not in result.manifest


def test_a_header_may_state_its_scale(table, imported):
    lines = "File,Valence (1-7),Activation [1 to 7],Valence (rater 2),Age", "clips/a.wav,7,1,3,30"
    result = imported("table", table(*lines), scale=(1, 7))
    assert result.manifest[["valence", "arousal"]].to_numpy().tolist() == [[1, -1]]
    assert "Columns kept without a role: valence_(rater_2), age." in repr(result)


def test_a_missing_clip_is_never_taken_from_another_speaker(imported, tmp_path):
    for name in "ann/1.wav", "ben/1.flac", "cy/2.wav":
        write_clip(tmp_path / "clips" / name)
    ratings = write_lines(tmp_path / "t.csv", "file,speaker", "1.wav,cy", "2.wav,cy", "1,ben", "3,ann")
    result = imported("table", ratings, audio=tmp_path / "clips")
    assert result.manifest["id"].tolist() == ["1", "2"]
    assert result.dropped["reason"].tolist() == ["no file under --audio has this name"] * 2


def test_a_clip_is_found_deep_in_its_speakers_folder(imported, tmp_path):
    speakers = [f"s{number:02}" for number in range(20)]
    for speaker in speakers:
        write_clip(tmp_path / "clips" / speaker / "monday/1.wav")
    ratings = write_lines(tmp_path / "t.csv", "file,speaker", *(f"1.wav,{speaker}" for speaker in speakers))
    found = imported("table", ratings, audio=tmp_path / "clips").manifest
    assert found["path"].tolist() == [f"{tmp_path}/clips/{speaker}/monday/1.wav" for speaker in speakers]


def test_names_that_every_folder_has_ask_for_the_speakers(imported, tmp_path):
    for name in "ann/1.wav", "ben/1.wav":
        write_clip(tmp_path / "clips" / name)
    ratings = write_lines(tmp_path / "t.csv", "file,actor", "1.wav,ann", "1.wav,ben")
    with pytest.raises(UserError, match=r"--column speaker=NAME\.$"):
        imported("table", ratings, audio=tmp_path / "clips")


def test_names_find_their_own_file_or_none(imported, tmp_path):
    for name in (
        "ann/1.wav",
        "ben/1.wav",
        "ann/2.wav",
        "ann/3.wav",
        "ann/3.flac",
        "Jose\u0301.wav",
        "ben/take.1.wav",
    ):
        write_clip(tmp_path / "clips" / name)
    found = {
        "1.wav,ann": "ann/1.wav",
        r"C:\Users\me\ben\1.wav,": "ben/1.wav",
        "3.flac,": "ann/3.flac",
        "Jos\u00e9,": "Jose\u0301.wav",
        "take.1,ben": "ben/take.1.wav",
    }
    ratings = write_lines(tmp_path / "t.csv", "file,speaker", *found, "1.wav,", "ben/2.wav,", "2.wav,ben")
    result = imported("table", ratings, audio=tmp_path / "clips")
    assert sorted(result.manifest["path"]) == sorted(f"{tmp_path}/clips/{name}" for name in found.values())
    assert result.dropped["reason"].str[:7].tolist() == ["several", "no file", "no file"]


def test_without_speakers_the_split_is_left_to_the_run(table, imported, tmp_path):
    ratings = table("file", *(f"clips/{name}.wav" for name in "abc"))
    for result in imported("table", ratings), imported("folder", tmp_path / "study/clips", "folder.csv"):
        assert "split" not in result.manifest
        assert result.splits[["split", "clips"]].to_numpy().tolist() == [["none", 3]]
        assert "pseudo-speakers" in str(result)


def test_the_channels_of_one_file_are_different_clips(table, imported):
    rows = "clips/a.wav,1", "clips/a.wav,2", "clips/a.wav,"
    clips = imported("table", table("file,side", *rows), columns={"audio_channel": "side"}).manifest
    assert clips["audio_channel"].fillna(0).to_dict() == {"clips/a": 0, "clips/a#1": 1, "clips/a#2": 2}


def test_without_speakers_a_recordings_segments_stay_together(table, imported):
    splits = {"a": "train", "b": "train", "c": "test"}
    rows = [f"clips/{name}.wav,{at / 4},{at / 4 + 0.25},{splits[name]}" for name in "abc" for at in range(4)]
    result = imported("table", table("recording,start time,end time,split", *rows))
    assert (
        result.manifest.groupby("split")["path"].agg(["nunique", "size"]).to_numpy().tolist() == [[1, 4]] * 3
    )
    assert result.manifest.loc["clips/a@0.25-0.5", ["start", "end"]].tolist() == [0.25, 0.5]
    assert result.splits["hours"].tolist() == pytest.approx([1 / 3600] * 3)
    assert "a voice may be in both train and valid" in str(result)


def test_a_given_split_is_kept_and_a_missing_valid_comes_from_train(table, imported):
    rows = ["clips/a.wav,ann,Training", "clips/b.wav,ben,train", "clips/c.wav,cy,Test 1"]
    clips = imported("table", table("file,speaker,split", *rows)).manifest
    assert sorted(clips["split"][:2]) == ["train", "valid"]
    assert clips.loc["clips/c", ["split", "test_set"]].tolist() == ["test", "Test 1"]


def test_an_imported_manifest_imports_as_itself(table, imported):
    first = imported("table", table("file,valence", "clips/a.wav,2", "clips/b.wav,5"), scale=(1, 5))
    assert imported("table", first.path, "again.csv").manifest.equals(first.manifest)


def test_a_corrected_guess_replaces_the_earlier_import(table, imported):
    ratings = table("file,speaker_id,onset,offset", "clips/a.wav,s,0.2,0.5", "clips/b.wav,t,0.3,0.6")
    for columns in {}, {"start": "none"}, {}, {"speaker": "none"}, {}:
        clips = imported("table", ratings, columns=columns).manifest
        assert {"start", "speaker"} - set(clips) == set(columns)


def test_a_manifest_of_other_clips_is_never_replaced(table, imported, tmp_path):
    own = write_lines(tmp_path / "own.csv", "id,path,valence", f"1,{tmp_path}/study/clips/a.wav,0.1")
    before = own.read_text()
    with pytest.raises(UserError, match="lists other clips"):
        imported("table", table("id,file,valence", "1,clips/b.wav,0.5"), "own.csv")
    assert own.read_text() == before


def test_a_manifest_is_replaced_after_its_corpus_has_moved(table, imported, tmp_path):
    imported("table", table("file", "clips/a.wav"))
    moved = (tmp_path / "study").rename(tmp_path / "moved")
    assert imported("table", moved / "ratings.csv").manifest["path"].tolist() == [f"{moved}/clips/a.wav"]


def test_a_chosen_column_displaces_one_of_that_name(table, imported):
    ratings = table("id,file,valence,mean", "ann,clips/a.wav,high,0.5", "ann,clips/b.wav,low,0")
    result = imported("table", ratings, columns={"speaker": "ID", "valence": "mean"})
    assert result.manifest.loc["clips/a", ["speaker", "valence", "table_valence"]].tolist() == [
        "ann",
        0.5,
        "high",
    ]
    assert "--scale 0 1" in str(result)


def test_a_legacy_encoding_can_be_named(imported, tmp_path):
    write_clip(tmp_path / "Иван.wav")
    (tmp_path / "t.csv").write_text("file\n" + "Иван.wav", encoding="cp1251")
    assert imported("table", tmp_path / "t.csv", encoding="cp1251").manifest["id"].tolist() == ["Иван"]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["file,valence", "clips/a.wav,6"], {}, r"row 2: valence '6' is outside \[-1, 1\].*--scale"),
        (
            ["file,valence", "clips/a.wav,0"],
            {"scale": (1, 7)},
            "row 2: valence '0' is outside the scale of 1 to 7",
        ),
        (["file", "clips/a.wav"], {"scale": (7, 1)}, "lowest rating and then the highest"),
        (["name,valence", "a,1"], {}, "no column of audio files.*--column path="),
        (["file,wav", "a,b"], {}, "file and wav could each be the path"),
        (["file", "a.wav"], {"columns": {"speaker": "who"}}, "no column 'who' for speaker"),
        (["file", "a.wav"], {}, "(?s)no usable clip.*study/a.wav.*--audio"),
        (["file"], {}, "no clips"),
        (["file,rater", "clips/a.wav,1", "clips/a.wav,2"], {}, "row 3: .* same audio .* --column rater=NAME"),
        (["id,file", "1,clips/a.wav", "1,clips/b.wav"], {}, "row 3: id '1' is also in an earlier row"),
        (["file", "a.wav"], {"min_clips": 3}, "has no --min-clips. It takes --audio, --column, --scale"),
        (["file", "a.wav"], {"audio": "/no/such/folder"}, "is not a folder"),
        (["file", "a.wav"], {"encoding": "klingon"}, "no encoding 'klingon'"),
        (["file", "clips/a.wav"], {"out": "m.xlsx"}, r"\.csv or \.parquet"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(table, imported, tmp_path, lines, options, message):
    with pytest.raises(UserError, match=message):
        imported("table", table(*lines), **options)
    assert [path.name for path in tmp_path.iterdir()] == ["study"]


@pytest.mark.parametrize("out", ["study/m.dropped.csv", "link/m.dropped.csv", "study/m.csv"])
def test_the_users_table_is_never_overwritten(table, imported, tmp_path, out):
    ratings = table("file", "clips/a.wav").rename(tmp_path / "study/m.dropped.csv")
    (tmp_path / "link").symlink_to(tmp_path / "study")
    with pytest.raises(UserError, match="would be overwritten"):
        imported("table", ratings, out)
    assert ratings.read_text() == "file\nclips/a.wav\n"


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(speakers=st.integers(3, 60), seed=st.integers(-5, 2**70))
def test_a_split_is_disjoint_even_in_gender_and_free_of_the_rows_order(speakers, seed):
    numbers = pd.Series(range(speakers)).repeat(2).reset_index(drop=True)
    groups, genders = numbers.astype("str"), (numbers % 2).astype("str")
    split = disjoint_split(groups, genders, seed)
    assert split.groupby(groups).nunique().max() == 1
    assert split.equals(disjoint_split(groups[::-1], genders[::-1], seed).sort_index())
    sizes = split.value_counts() // 2
    assert sizes["train"] >= sizes["valid"] == sizes["test"] >= (2 if speakers >= 6 else 1)
    assert speakers < 6 or genders.groupby(split).nunique().min() == 2


@pytest.mark.parametrize("seed", range(3))
def test_no_voice_crosses_a_made_split_by_its_spelling_or_an_empty_cell(seed, table, imported):
    names = [*"abcdefgh", *"ABCDEFGH", ""]
    rows = [f"clips/a.wav,{name},{at / 20},{at / 20 + 0.15}" for at, name in enumerate(names)]
    clips = imported("table", table("file,speaker,start,end", *rows), seed=seed).manifest
    assert clips["split"].groupby(clips["speaker"].str.lower()).nunique().tolist() == [1] * 8
    assert clips["split"].isna().equals(clips["speaker"].isna())
