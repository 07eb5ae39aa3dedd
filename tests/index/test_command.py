import re
from dataclasses import replace
from io import StringIO

import numpy as np
import pandas as pd
import pytest
import soundfile

from evenvoice.cli import main
from evenvoice.corpora.tables import read_table
from evenvoice.speaker_index import SpeakerIndex
from evenvoice.store.embeddings import write_embeddings
from tiny_checkpoints import save_transformers_xvector


@pytest.fixture
def run(capsys):
    def index_command(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main(["index", *map(str, arguments)])
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.err if status else printed.out

    return index_command


def test_build_add_remove_and_search(run, voices, training, saved, tmp_path):
    folder, hits, odd = tmp_path / "index", tmp_path / "hits.csv", ["007", "7", "=A1", "Zoë 王"]
    first = saved("first.npz", replace(voices(range(4), clips=2), speakers=np.repeat(odd, 2)))
    assert "4 speakers at 20 bits" in run(
        "build", folder, first, "--train", saved("train.npz", training), "--bits", 20
    )
    assert "6 speakers" in run("add", folder, saved("more.npz", voices([4, 5])))
    assert "5 speakers" in run("remove", folder, "speaker5")
    queries = saved("queries.npz", voices(range(5), noise=0.1, take=1))
    assert "5 of 5 queries are answered" in run("search", folder, queries, "-k", 9, "--out", hits)
    table = read_table(hits)
    assert list(table) == ["query", "rank", "speaker", "score"]
    assert table["rank"].tolist() == list("12345") * 5
    assert table["speaker"].tolist()[::5] == [*odd, "speaker4"]
    assert "top1: 0.2" in run("evaluate", folder, queries)


def test_unknown_is_a_row_without_a_score(run, index, voices, saved, tmp_path):
    assert "2000 clips" in run("calibrate", index, saved("strangers.npz", voices(range(5000, 7000))))
    queries = saved("queries.npz", voices([3, 9000], noise=0.1, take=1))
    assert "1 of 2" in run("search", index, queries, "--false-alarms", 0.01, "--out", tmp_path / "hits.csv")
    assert (tmp_path / "hits.csv").read_text().splitlines()[-1] == "take1-9000-0,1,unknown,"


def test_mistakes_exit_2_and_name_the_cause(run, index, voices, saved, tmp_path):
    clips = voices([1000])
    narrow = saved("narrow.npz", clips, embeddings=clips.vectors[:, :5])
    assert "narrow.npz: row 0 has 5 dimensions" in run("add", index, narrow, status=2)
    assert "narrow.npz: row 0 has 5 dimensions" in run("search", index, narrow, status=2)
    assert "no file" in run("search", index, tmp_path / "missing.npz", status=2)
    assert "bits is 0" in run("build", tmp_path / "new", narrow, "--bits", 0, status=2)
    (tmp_path / "clip.wav").touch()
    assert "records no speaker encoder" in run("search", index, tmp_path / "clip.wav", status=2)


@pytest.mark.parametrize("suffix", ["parquet", "scp"])
def test_every_format_of_embeddings_gives_the_same_hits(run, enrolled, voices, saved, tmp_path, suffix):
    queries, path = voices(range(9), take=1), tmp_path / f"queries.{suffix}"
    write_embeddings(queries, path)
    assert run("search", enrolled, path) == run("search", enrolled, saved("queries.npz", queries))
    assert "one of the inputs" in run("search", enrolled, path, "--out", path, status=2)


def test_splits_and_unknown_speakers_are_spelt_as_in_a_manifest(run, index, voices, saved):
    clips = voices(range(1000, 1003))
    assert "201 speakers" in run("add", index, saved("a.npz", clips, splits=["Enrol ", "Query", "TRAIN"]))
    assert "has no speaker" in run("add", index, saved("b.npz", clips, speakers=["Unknown"] * 3), status=2)


@pytest.fixture
def model(tmp_path):
    """A speaker encoder, beside three tones."""
    save_transformers_xvector(tmp_path / "model")
    rng = np.random.default_rng(0)
    for name, hertz in {"low": 150, "middle": 900, "high": 4000}.items():
        tone = np.sin(np.arange(12_000) * hertz * 2 * np.pi / 16_000)
        soundfile.write(tmp_path / f"{name}.wav", 0.3 * tone + 0.01 * rng.normal(size=12_000), 16_000)
    return tmp_path / "model"


def test_a_folder_makes_a_pool_without_its_one_bad_clip(run, model, tmp_path, caplog):
    folder = tmp_path / "index"
    (tmp_path / "bad.wav").touch()
    assert "3 clips" in run("build", folder, tmp_path, "--encoder", model, "--bits", 16)
    assert "bad.wav cannot be used: the file is empty" in caplog.text
    assert "names no speakers" in caplog.text
    assert "A pool keeps clips" in run("add", folder, tmp_path / "low.wav", "--speaker", "bass", status=2)
    (tmp_path / "worse.wav").touch()
    assert "too many: 2 of 5" in run("search", folder, tmp_path, status=2)


def test_a_model_that_cannot_be_had_names_the_option(run, model, tmp_path):
    told = run("build", tmp_path / "index", tmp_path / "low.wav", "--encoder", model / "absent", status=2)
    assert "--encoder=NAME_OR_FOLDER" in told


def test_an_index_shows_its_size_and_no_vectors(index):
    assert re.fullmatch(r"<SpeakerIndex of \d+ speakers at \d+ bits>", repr(SpeakerIndex.open(index)))


def test_only_the_needed_splits_are_embedded(run, model, tmp_path, caplog):
    rows = "a,low.wav,bass,enroll\nb,high.wav,alto,enroll\nc,no.wav,bass,query\nd,no.wav,alto,query\n"
    pd.read_csv(StringIO(f"id,path,speaker,split\n{rows}")).to_parquet(tmp_path / "clips.parquet")
    assert "2 speakers" in run(
        "build", tmp_path / "i", tmp_path / "clips.parquet", "--encoder", model, "--bits", 8
    )
    assert "no.wav" not in caplog.text


def test_audio_goes_through_the_recorded_encoder(run, model, tmp_path):
    folder = tmp_path / "index"
    (tmp_path / "clips.csv").write_text("id,path,speaker\na,low.wav,bass\nb,high.wav,soprano\n")
    run("build", folder, tmp_path / "clips.csv", "--encoder", model, "--bits", 16, "--keep-vectors")
    run("add", folder, tmp_path / "middle.wav", "--speaker", "alto")
    queries = [tmp_path / f"{name}.wav" for name in ("high", "low", "middle")]
    run("search", folder, *queries, "-k", 1, "--out", tmp_path / "hits.csv")
    assert read_table(tmp_path / "hits.csv")["speaker"].tolist() == ["soprano", "bass", "alto"]

    (tmp_path / "empty.wav").touch()
    assert "empty.wav cannot be used: the file is empty" in run(
        "search", folder, tmp_path / "empty.wav", status=2
    )
    with (model / "config.json").open("a") as config:
        config.write("\n")
    assert "has changed since the index was built" in run("search", folder, queries[0], status=2)
