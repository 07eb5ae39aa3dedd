import shutil

import numpy as np
import pytest

from evenvoice import speaker_index
from evenvoice.index import rewriting
from evenvoice.index.shards import Listings, Rows
from evenvoice.store.embeddings import Embeddings

DIMENSION = 32


def all_rows(index):
    gallery = index.contents.gallery
    return Rows.joined([gallery.shard(number).rows() for number in range(len(gallery.shards))])


def names(folder):
    index = speaker_index.SpeakerIndex.open(folder)
    return set(index.names(np.arange(len(index))))


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())


def assert_same_gallery(first, second):
    first, second = all_rows(first), all_rows(second)
    np.testing.assert_array_equal(first.names.as_text(), second.names.as_text())
    np.testing.assert_equal(first.prints, second.prints)


@pytest.fixture
def small_files(monkeypatch):
    """A few hundred entries then take many shards, batches and tasks."""
    monkeypatch.setattr(Rows, "MOST", 24)
    monkeypatch.setattr(Listings, "MOST", 40)
    monkeypatch.setattr(rewriting, "ENTRIES_A_BATCH", 128)


@pytest.fixture(scope="session")
def voices():
    """Makes clips of the speakers with these numbers. A speaker has the same voice in every call."""
    centres = np.random.default_rng(0).normal(size=(30_000, DIMENSION))

    def make(numbers, clips=1, noise=0.4, take=0):
        numbers = np.repeat(list(numbers), clips)
        rng = np.random.default_rng([take, len(numbers), numbers[0]])
        vectors = centres[numbers] + noise * rng.normal(size=(len(numbers), DIMENSION)) + 0.3
        ids = [f"take{take}-{number}-{at % clips}" for at, number in enumerate(numbers)]
        speakers = np.array([f"speaker{number}" for number in numbers])
        return Embeddings(np.array(ids), vectors * np.geomspace(1, 0.4, DIMENSION), speakers)

    return make


@pytest.fixture(scope="session")
def training(voices):
    return voices(range(29_000, 29_400), clips=4)


@pytest.fixture(scope="session")
def enrolled(voices, training, tmp_path_factory):
    """An index of speakers 0 to 199, which no test changes."""
    folder = tmp_path_factory.mktemp("enrolled") / "index"
    speaker_index.build(folder, voices(range(200), clips=3), training, bits=64)
    return folder


@pytest.fixture
def index(enrolled, tmp_path):
    return shutil.copytree(enrolled, tmp_path / "index")


@pytest.fixture
def saved(tmp_path):
    def save(name, clips, **changes):
        arrays = {"ids": clips.ids, "embeddings": clips.vectors, "speakers": clips.speakers} | changes
        np.savez(tmp_path / name, **{key: array for key, array in arrays.items() if array is not None})
        return tmp_path / name

    return save
