"""A table's own targets, and the columns that file names and other tables add."""

import shlex

import pandas as pd
import pytest

from corpus_trees import write_clip, write_lines
from evenvoice import pipeline
from evenvoice.cli import main
from evenvoice.config.space import load_space
from evenvoice.corpora.manifest import read_manifest
from evenvoice.errors import UserError
from evenvoice.importing import import_corpus
from tiny_checkpoints import save_hubert

PATTERN = r"(?P<language>..)_(?P<speaker>\d+)_(?P<emotion>[a-z]+)$"
NAMES = [f"{'de' if at < 4 else 'fr'}_00{at}_{mood}.wav" for at in range(8) for mood in ("calm", "tense")]


@pytest.fixture
def study(tmp_path, monkeypatch):
    """The current folder, with sixteen clips of eight speakers in `clips`."""
    for name in NAMES:
        write_clip(tmp_path / "clips" / name)
    monkeypatch.chdir(tmp_path)
    return pd.DataFrame({"file": [f"clips/{name}" for name in NAMES], "Actor": [name[3:6] for name in NAMES]})


def command(text, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(text))
    return capsys.readouterr().out


def test_each_target_keeps_its_own_scale(study, tmp_path, capsys):
    columns = {"Stress": [1, 5] * 8, "PHQ": [0, 24] * 8, "Mood": [1, 2] * 8, "valence": [-3, 3] * 8}
    study.assign(**columns, arousal=[2, 3] * 8).to_csv("t.csv", index=False)
    options = "--target Stress --target depression=0:24 --target mood=categories --target valence=-3:3"
    options += " --column depression=PHQ --column speaker=Actor --scale 1 5"
    printed = command(f"import table t.csv {options} --out 'my runs/m.csv'", capsys)
    clip = read_manifest([tmp_path / "my runs/m.csv"]).iloc[1]
    names = ["stress", "depression", "mood", "valence"]
    assert clip[[*names, "arousal", "label_scale"]].tolist() == [5, 24, "2", 3, 0, "1 to 5"]
    assert [clip[f"scale_of_{name}"] for name in names] == ["1 to 5", "0 to 24", "categories", "-3 to 3"]
    targets = "'data.targets=[valence, arousal, depression, stress, mood]'"
    assert printed.endswith(f"evenvoice run default --out runs/m 'data.manifest=my runs/m.csv' {targets}\n")
    again = import_corpus("table", "my runs/m.csv", "again.csv").manifest
    pd.testing.assert_frame_equal(again, read_manifest([tmp_path / "my runs/m.csv"]))


def test_no_run_is_suggested_that_cannot_train(study):
    rated = study.assign(stress=range(16), emotion=[1, 2] * 8).rename(columns={"Actor": "speaker"})
    for table, options, reason in (
        (rated, {}, "No ratings or categories were found"),
        (rated.assign(valence=None), {}, "No ratings or categories were found"),
        (rated.assign(stress=3), {"targets": "stress"}, "the train split needs two different labels"),
        (
            rated.assign(split=["train"] * 12 + ["valid"] * 3 + ["test"]),
            {"targets": "stress"},
            "a test split",
        ),
        (rated.head(4), {"targets": "stress"}, "Without a split"),
    ):
        result = import_corpus("table", table, "m.csv", **options)
        assert reason in str(result) and "evenvoice run" not in str(result)
        assert result.next_command == []
        result.path.unlink()
    result = import_corpus("table", rated, "m.csv", targets=["stress"])
    assert result.next_command[-1] == "data.targets=[stress]"
    assert "stress has no scale" in str(result)
    assert import_corpus("folder", "clips", "folder.csv").next_command == []
    assert import_corpus("folder", "clips", "voices.csv", pattern=r"_(?P<speaker>\d+)_").next_command


def test_the_suggested_run_trains_the_named_targets(study, tmp_path):
    # YAML would read the second name as false.
    table = study.assign(**{"Stress (0-20)": range(16), "no": [0, 1] * 8})
    targets = {"Stress (0-20)": (0, 20), "no": "categories"}
    result = import_corpus("table", table, "m.csv", pattern=PATTERN, targets=targets)
    _, _, space, _, _, *overrides = result.next_command
    overrides += [f"encoder.frames={save_hubert(tmp_path / 'hubert')}", "encoder.speaker=none", "codes=none"]
    assert load_space(space, overrides).data.targets == ("stress_(0-20)", "no")
    assert pipeline.dry_run(space, [*overrides, "store.path=store"]).emotion_trials


def test_names_and_a_table_of_speakers_describe_a_folder_or_a_table(study, tmp_path, capsys):
    write_clip(tmp_path / "clips/trial.wav")
    rows = [f"00{at};{'FM'[at % 2]};{20 + at}" for at in range(7)]
    write_lines(tmp_path / "speakers.csv", "Our speakers", "ActorID;Sex;Age", *rows, rows[0], "7;F;99")
    options = f"--pattern '{PATTERN}' --join speakers.csv --column speaker=ActorID"
    printed = command(f"import folder clips {options} --out folder.csv", capsys)
    assert "1  the file's name does not fit --pattern" in printed
    assert "It has nothing for 3 of 17 rows, such as '007'" in printed
    assert printed.endswith("'data.targets=[emotion]'\n")
    clips = read_manifest([tmp_path / "folder.csv"])
    columns = ["language", "speaker", "emotion", "gender", "age", "split"]
    assert clips.loc[3, columns[:-1]].tolist() == ["de", "001", "tense", "male", "21"]
    assert clips["age"].count() == 14
    study[["file"]].to_csv("t.csv", index=False)
    command(f"import table t.csv {options} --out table.csv", capsys)
    pd.testing.assert_frame_equal(read_manifest([tmp_path / "table.csv"])[columns], clips[columns])


def test_a_pattern_with_a_slash_reads_the_folders(imported, tmp_path):
    for name in "angry/ann_1.wav", "sad/ann_2.flac", "sad/ben_1.wav":
        write_clip(tmp_path / "voices" / name)
    clips = imported(
        "folder", tmp_path / "voices", pattern=r"(?P<emotion>\w+)/(?P<Speaker>[a-z]+)_\d\."
    ).manifest
    assert clips[["speaker", "emotion"]].to_numpy().tolist() == [
        ["ann", "angry"],
        ["ann", "sad"],
        ["ben", "sad"],
    ]
    assert "table_speaker" not in clips


def test_tables_are_joined_by_role_by_file_and_by_several_columns(study, imported):
    speakers = pd.DataFrame({"Speaker ID": study["Actor"].unique(), "sex": ["f", "m"] * 4})
    ratings = pd.DataFrame({"wav": [name.removesuffix(".wav") for name in NAMES], "V": range(16)})[::-1]
    visits = study[["Actor"]].assign(visit=[1, 2] * 8, phq=range(16))[::-1]
    table = study.assign(visit=[1, 2] * 8, gender=["Female", None] + [None] * 14)
    columns = {"speaker": "Actor", "valence": "V"}
    clips = imported(
        "table", table, join=[speakers, ratings, visits], columns=columns, scale=(0, 15)
    ).manifest
    assert clips["gender"].tolist() == ["female", "female", "male", "male"] * 4
    assert (clips["valence"] * 7.5 + 7.5).tolist() == pytest.approx(range(16))
    assert clips["phq"].tolist() == list(map(str, range(16)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "(?P<speaker>"}, "no regular expression"),
        ({"pattern": r"(\d+)"}, "must name each of its columns"),
        ({"pattern": "(?P<speaker>x{9})"}, "fits no name in DataFrame, such as 'de_000_calm.wav'"),
        ({"join": pd.DataFrame({"who": ["000"], "age": [1]})}, "no column in common"),
        (
            {"join": pd.DataFrame({"actor": [0, 1], "age": 1})},
            "matches 0 of 16 rows by actor.*'0'.*lacks '000'",
        ),
        ({"join": pd.DataFrame({"actor": "000", "age": [1, 2]})}, "row 2: actor '000' is also in an earlier"),
        ({"join": pd.DataFrame({"id": [1, 2], "age": 1})}, "matches 2 of 16 rows by id"),
        (
            {"join": pd.DataFrame({"actor": ["000", "001"], "sex": "m"})},
            "row 1: sex is 'm', but the clip in row 1",
        ),
        (
            {"join": pd.DataFrame({"actor": ["001"], "valence": 9})},
            r"the DataFrame to join\), row 3: valence",
        ),
        ({"join": "nowhere.csv"}, "Cannot read nowhere.csv"),
        ({"targets": "stres"}, "no such column of labels. Choose from: actor"),
        ({"targets": "gender"}, "no such column of labels"),
        ({"targets": {"actor": "1-5"}}, "such as actor=0:24"),
        ({"targets": {"actor": (1, 5)}}, "row 1: actor '000' is outside the scale of 1 to 5"),
    ],
)
def test_a_mistake_is_named(study, options, message):
    with pytest.raises(UserError, match=message):
        import_corpus("table", study.assign(id=range(16), gender="f"), "m.csv", **options)


def test_a_joined_table_is_never_overwritten(study, tmp_path):
    first = import_corpus("table", study, "m.csv")
    study = first.manifest[["id", "path"]]
    with pytest.raises(UserError, match="one of the inputs"):
        import_corpus("table", study, first.path, join=first.path)
