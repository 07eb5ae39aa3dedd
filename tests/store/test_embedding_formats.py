import pickle
import shutil
import struct
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evenvoice import voices
from evenvoice.cli import main
from evenvoice.errors import UserError
from evenvoice.store.embedding_formats import kaldi, parquet
from evenvoice.store.embeddings import Embeddings, holds_embeddings, read_embeddings, write_embeddings

SUFFIXES = ["npz", "parquet", "ark", "scp"]
CLIPS = Embeddings(
    np.array(["007", "NA", "Zoë/王:1", "7"]),
    np.random.default_rng(0).normal(size=(4, 5)) * [[1], [1e-30], [1e30], [1]],
    np.array(["7", "", "007", "NA"]),
    np.array(["train", "test", "", "test"]),
)
PAIR = Embeddings(np.array(["a", "b"]), np.array([[1, -2.5], [3, 0.125]]))


def assert_same(found, expected):
    for name, array in vars(expected).items():
        np.testing.assert_array_equal(getattr(found, name), array, err_msg=name)


def binary(token, dtype, *shape):
    sizes = b"".join(b"\x04" + struct.pack("<i", size) for size in shape)
    return lambda vector: b"\0B" + token + sizes + vector.astype(dtype).tobytes()


RECORDS = {
    "float": binary(b"FV ", "<f4", 2),
    "double": binary(b"DV ", "<f8", 2),
    "float matrix": binary(b"FM ", "<f4", 1, 2),
    "double matrix": binary(b"DM ", "<f8", 1, 2),
    "text": lambda vector: b" [ %g %g ]\n" % tuple(vector),
    "text from Windows": lambda vector: b"[%e\t%e]\r\n\r\n" % tuple(vector),
    "text matrix": lambda vector: b" [\n  %g %g ]\n" % tuple(vector),
}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_format_gives_back_what_was_written_last(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(parquet, "_ROWS_A_GROUP", 3)
    path = tmp_path / "a folder" / f"voices.{suffix}"
    for clips in CLIPS, replace(CLIPS, speakers=CLIPS.ids), Embeddings(CLIPS.ids, -CLIPS.vectors), CLIPS:
        write_embeddings(clips, path)
        assert_same(read_embeddings(path), clips)
    assert holds_embeddings(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_file_is_read_or_named_and_never_crashes(tmp_path, suffix):
    path, rng = tmp_path / f"voices.{suffix}", np.random.default_rng(0)
    write_embeddings(CLIPS, path)
    whole, refused = path.read_bytes(), 0
    for place in rng.integers(len(whole), size=150):
        for damaged in whole[:place], whole[:place] + rng.bytes(2) + whole[place + 2 :]:
            path.write_bytes(damaged)
            try:
                read_embeddings(path)
            except UserError as error:
                refused += str(error).startswith(str(path))
    assert refused > 100


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_kaldis_kinds_of_vector_are_read_whole_and_by_offset(tmp_path, record):
    first, second = b"a " + record(PAIR.vectors[0]), b"b " + record(PAIR.vectors[1])
    (tmp_path / "x.ark").write_bytes(first + second)
    (tmp_path / "alone.vec").write_bytes(record(PAIR.vectors[0]))
    (tmp_path / "x.scp").write_text(f"\ufeffb\tx.ark:{len(first) + 2} \r\n\r\na alone.vec")
    assert_same(read_embeddings(tmp_path / "x.ark"), PAIR)
    assert_same(read_embeddings(tmp_path / "x.scp"), PAIR.take([1, 0]))


def test_what_is_written_is_kaldis_binary_form(tmp_path):
    write_embeddings(replace(PAIR, speakers=np.array(["x", "y"])), tmp_path / "x.ark")
    first, second = map(RECORDS["float"], PAIR.vectors)
    assert (tmp_path / "x.ark").read_bytes() == b"a " + first + b"b " + second
    assert (tmp_path / "x.scp").read_text() == f"a {tmp_path}/x.ark:2\nb {tmp_path}/x.ark:22\n"
    assert (tmp_path / "utt2spk").read_text() == "a x\nb y\n"


def test_a_list_finds_its_archive_from_a_recipes_root_or_after_a_move(tmp_path):
    write_embeddings(PAIR, tmp_path / "exp/dev/x.ark")
    listing = tmp_path / "exp/dev/relative.scp"
    listing.write_text("a exp/dev/x.ark:2\nb exp/dev/x.ark:22\n")
    assert_same(read_embeddings(listing), PAIR)
    moved = shutil.move(tmp_path / "exp/dev", tmp_path / "moved")
    assert_same(read_embeddings(moved / "x.scp"), PAIR)
    (moved / "x.ark").write_bytes((moved / "x.ark").read_bytes().replace(b"b ", b"c "))
    with pytest.raises(UserError, match="there is no such file"):
        read_embeddings(moved / "x.scp")


def test_a_list_that_is_older_than_its_archive_is_refused(tmp_path):
    write_embeddings(PAIR, tmp_path / "x.ark")
    (tmp_path / "old.scp").write_bytes((tmp_path / "x.scp").read_bytes())
    (tmp_path / "renamed.scp").write_text("new-a x.ark:2\nnew-b x.ark:22\n")
    np.testing.assert_array_equal(read_embeddings(tmp_path / "renamed.scp").vectors, PAIR.vectors)
    write_embeddings(PAIR.take([1, 0]), tmp_path / "x.ark")
    with pytest.raises(UserError, match="'a' points at the vector of 'b'"):
        read_embeddings(tmp_path / "old.scp")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"a [ 1 2 ]\nb [ 1 2 3 ]\n", "'b' has 3 numbers, but 'a' has 2"),
        (b"a [ 1 2 ]\na [ 1 3 ]\n", "repeats"),
        (b"a [ 1 2\n 3 4 ]\n", "several rows"),
        (b"a [ 1,5 2 ]\n", "other than numbers"),
        (b"a [ 1 nan ]\n", "id 'a'.* NaN"),
        (b"a [ 1 2 ]\nb", "cut short"),
        (b"a " + binary(b"FM ", "<f4", 2, 2)(np.ones(4)), "matrix of 2 × 2"),
        (b"a " + binary(b"FV ", "<f4", 2**31 - 1)(np.ones(4)), "cut short within 'a'"),
        (b"a \0BCM2 ", "compressed"),
        (b"a PKL" + pickle.dumps(np.ones(2)), "no Kaldi vector"),
    ],
)
def test_a_bad_archive_is_named(tmp_path, content, message):
    (tmp_path / "x.ark").write_bytes(content)
    with pytest.raises(UserError, match=f"x.ark: .*{message}"):
        read_embeddings(tmp_path / "x.ark")


@pytest.mark.parametrize("value", ["touch {} |", "| touch {}"])
def test_a_command_in_a_list_is_not_run(tmp_path, value):
    (tmp_path / "x.scp").write_text(f"a {value.format(tmp_path / 'ran')}\n")
    with pytest.raises(UserError, match="shell command"):
        read_embeddings(tmp_path / "x.scp")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("column", ["ids", "speakers"])
@pytest.mark.parametrize("name", ["a b", "a\tb", "a\n", "a\xa0b"])
def test_kaldi_refuses_names_with_spaces(tmp_path, column, name):
    with pytest.raises(UserError, match="has a space"):
        write_embeddings(replace(PAIR, **{column: np.array(["c", name])}), tmp_path / "x.ark")
    assert not list(tmp_path.iterdir())


def test_writing_spares_a_kaldi_folders_own_files(tmp_path):
    own = {"utt2spk": "a x\nb y\nc y\n", "wav.scp": "a a.wav\n"}
    for name, text in own.items():
        (tmp_path / name).write_text(text)
    for name, speakers in ("same", ["x", "y"]), ("other", ["p", "q"]):
        write_embeddings(replace(PAIR, speakers=np.array(speakers)), tmp_path / f"{name}.ark")
        assert read_embeddings(tmp_path / f"{name}.scp").speakers.tolist() == speakers
    with pytest.raises(UserError, match=r"would replace .*wav\.scp"):
        write_embeddings(PAIR, tmp_path / "wav.ark")
    assert {name: (tmp_path / name).read_text() for name in own} == own


def test_a_failed_write_leaves_the_old_files(tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    write_embeddings(CLIPS, tmp_path / "x.ark")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(kaldi, "write_archive", full)
    with pytest.raises(UserError, match="No space"):
        write_embeddings(replace(CLIPS, speakers=CLIPS.ids), tmp_path / "x.ark")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_parquet_is_read_as_pandas_saves_it(tmp_path):
    table = pd.DataFrame(
        {"ID": [7, 8], "xvector": PAIR.vectors.tolist(), "Speaker": pd.Categorical(["x", None])}
    )
    table.set_axis(["p", "q"]).to_parquet(tmp_path / "x.parquet")
    assert_same(
        read_embeddings(tmp_path / "x.parquet"),
        Embeddings(np.array([7, 8]), PAIR.vectors, np.array(["x", ""])),
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": ["a", "b"], "embedding": [[1.0, 2], [3.0]]}, "row 1 has 1 numbers"),
        ({"id": ["a", "b"], "embedding": [[1.0, 2], None]}, "row 1 has 0 numbers"),
        ({"id": ["a", "b"], "embedding": [[1.0, 2], [3.0, None]]}, "id 'b'.* NaN"),
        ({"id": ["a", None], "embedding": [[1.0], [2.0]]}, "empty id"),
        ({"name": ["a"], "embedding": [[1.0]]}, "no column `id`; it has: name"),
        ({"id": ["a"], "ecapa": [[1.0]], "xvector": [[1.0]]}, "no column `embedding`"),
    ],
)
def test_a_bad_parquet_file_is_named(tmp_path, columns, message):
    pq.write_table(pa.table(columns), tmp_path / "x.parquet")
    with pytest.raises(UserError, match=f"x.parquet: .*{message}"):
        read_embeddings(tmp_path / "x.parquet")


def test_a_parquet_manifest_is_no_file_of_embeddings(tmp_path):
    pd.DataFrame({"id": ["a"], "path": ["a.wav"], "valence": [0.5]}).to_parquet(tmp_path / "clips.parquet")
    assert not holds_embeddings(tmp_path / "clips.parquet")
    with pytest.raises(UserError, match="no column `embedding` of lists; it has: id, path"):
        read_embeddings(tmp_path / "clips.parquet")


def test_convert_goes_through_every_format_without_a_loss(tmp_path, capsys, caplog):
    names = [tmp_path / name for name in ("a.npz", "b.scp", "c.parquet", "d.npz")]
    write_embeddings(CLIPS, names[0])
    for source, target in pairwise(names):
        with pytest.raises(SystemExit, match="0"):
            main(["convert", str(source), "--out", str(target)])
    assert_same(read_embeddings(names[-1]), CLIPS)
    assert "d.npz holds 4 embeddings of 5 dimensions" in capsys.readouterr().out
    assert not caplog.text


def test_convert_names_what_it_cannot_carry(tmp_path, caplog):
    np.savez(tmp_path / "a.npz", ids=["a"], embeddings=[[0.1, 0.2]], genders=["female"])
    voices.convert(tmp_path / "a.npz", tmp_path / "b.parquet")
    assert "genders" in caplog.text
    assert "rounded from float64" in caplog.text


@pytest.mark.parametrize(
    ("command", "out", "message"),
    [
        (voices.convert, "x.scp", "one of the inputs"),
        (voices.cluster, "x.ark", "one of the inputs"),
        (voices.convert, "x.csv", "ends in .npz"),
    ],
)
def test_a_wrong_output_is_refused(tmp_path, command, out, message):
    write_embeddings(PAIR, tmp_path / "x.ark")
    with pytest.raises(UserError, match=message):
        command(tmp_path / "x.ark", tmp_path / out)
