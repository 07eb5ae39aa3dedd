"""Many shards behave as one, and an update touches few of them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenvoice import speaker_index
from evenvoice.errors import UserError
from evenvoice.index import names as names_module
from evenvoice.index.names import Names
from evenvoice.index.shards import Listings, Rows
from evenvoice.speaker_index import SpeakerIndex
from index.conftest import all_bytes, all_rows, assert_same_gallery, names


@pytest.fixture
def sharded(voices, training, tmp_path, small_files):
    speaker_index.build(tmp_path / "sharded", voices(range(200), clips=3), training, bits=64)
    return tmp_path / "sharded"


def assert_whole(index):
    gallery, rows = index.contents.gallery, all_rows(index)
    assert max(part.count for part in gallery.shards) <= Rows.MOST
    listed = np.concatenate([gallery.listings(number) for number in range(len(gallery.directory))])
    np.testing.assert_array_equal(listed, np.sort(Listings.of(rows.keys()).values))
    np.testing.assert_array_equal(gallery.rows_of(rows.names), np.arange(len(index)))


def test_shards_give_exactly_the_hits_of_one(sharded, enrolled, voices):
    many, one = SpeakerIndex.open(sharded), SpeakerIndex.open(enrolled)
    assert len(many.contents.gallery.shards) > len(many.contents.gallery.directory) > 3
    assert_same_gallery(many, one)
    queries = voices(range(300), take=1).vectors
    for k in 1, 30, 500:
        np.testing.assert_equal(many.search(queries, k, mode="scan"), one.search(queries, k, mode="scan"))


def test_an_update_writes_one_shard_and_one_part_of_the_directory(sharded, voices):
    def written(update, *arguments):
        before = set(sharded.iterdir())
        update(sharded, *arguments)
        return sorted(path.name.split("-")[0] for path in set(sharded.iterdir()) - before)

    assert written(speaker_index.remove, "speaker7") == ["directory", "shard"]
    assert written(speaker_index.add, voices([1000])) == ["directory", "shard", "strangers"]


def test_remove_leaves_neither_the_name_nor_its_key(sharded):
    rows = all_rows(SpeakerIndex.open(sharded))
    gone = rows.take(np.flatnonzero(np.strings.str_len(rows.names.as_text()) == len("speaker100")))
    speaker_index.remove(sharded, list(gone.names.as_text()))
    left = all_bytes(sharded)
    for name, key, listing in zip(
        gone.names.as_text(), gone.keys(), Listings.of(gone.keys()).values, strict=True
    ):
        for trace in name.encode(), listing.tobytes(), str(key).encode(), str(listing).encode():
            assert trace not in left


@pytest.mark.parametrize(("bits", "same_hashes"), [(2, False), (64, False), (64, True)])
def test_random_updates_keep_every_entry_findable(
    voices, training, tmp_path, small_files, monkeypatch, bits, same_hashes
):
    if same_hashes:
        hashes = names_module._hashes
        monkeypatch.setattr(names_module, "_hashes", lambda *arrays: hashes(*arrays) >> 58 << 58)
    rng, enrolled = np.random.default_rng(0), set(range(50))
    speaker_index.build(tmp_path, voices(range(50)), training, bits=bits)
    for _ in range(6):
        more = rng.choice(400, rng.integers(1, 200), replace=False).tolist()
        speaker_index.add(tmp_path, voices(more), replace=True)
        enrolled |= set(more)
        gone = rng.choice(sorted(enrolled), rng.integers(1, len(enrolled)), replace=False).tolist()
        enrolled -= set(gone)
        assert_whole(speaker_index.remove(tmp_path, [f"speaker{number}" for number in gone]))
        assert names(tmp_path) == {f"speaker{number}" for number in enrolled}
    with pytest.raises(UserError, match="is not in the index"):
        speaker_index.remove(tmp_path, f"speaker{gone[0]}")


def test_the_tree_finds_equal_codes_in_several_shards(voices, training, tmp_path, small_files):
    clips = voices(range(200))
    index = speaker_index.build(tmp_path, clips, training, bits=2)
    codes, gallery = all_rows(index).prints.codes[:, 0], index.contents.gallery
    own = codes[gallery.rows_of(Names.of(clips.speakers.astype("S")))]
    for rows, code in zip(index.search(clips.vectors, 200, mode="tree").rows, own, strict=True):
        np.testing.assert_array_equal(rows[rows >= 0], np.flatnonzero(codes == code))


def test_an_open_index_outlasts_updates(sharded, voices):
    queries = voices(range(200), take=1).vectors
    opened, returned = SpeakerIndex.open(sharded), speaker_index.add(sharded, voices([1000]))
    speaker_index.remove(sharded, [f"speaker{number}" for number in range(200)])
    for index in opened, returned:
        assert len(set(index.names(index.search(queries, 1).rows[:, 0]))) > 190


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5), unique=True))
def test_names_keep_their_text(texts):
    encoded = [text.encode() for text in texts]
    for packed in Names.of(encoded), Names.of(np.array(encoded, "S")):
        stored = Names(*packed.to_arrays())
        assert stored.take(stored.order()).as_text().tolist() == sorted(texts)
        assert stored.places_in(packed).tolist() == list(range(len(texts)))
        assert len(set(stored.hashes())) == len(texts)
