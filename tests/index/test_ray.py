"""An index built with Ray Data and searched by actors, on a private Ray."""

import os
import signal

import numpy as np
import pytest

from evenvoice import speaker_index
from evenvoice.errors import Outage, UserError
from evenvoice.index import clips as clips_module
from evenvoice.speaker_index import SpeakerIndex
from index.conftest import all_bytes, assert_same_gallery

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def workers():
    """While these are held, every test uses the one Ray that the first starts."""
    from evenvoice.runtime.ray.index_workers import shared_workers

    yield (shared := shared_workers())
    shared.close()


@pytest.fixture
def sharded(voices, training, tmp_path, small_files, workers):
    speaker_index.build(tmp_path / "sharded", voices(range(200)), training, bits=8, keep_vectors=True)
    return tmp_path / "sharded"


def actor_pids(workers):
    import ray

    seats = workers._actors._seats.values()
    return ray.get([seat.actor.__ray_call__.remote(lambda _: os.getpid()) for seat in seats])


def test_ray_data_gives_the_same_index(
    enrolled, voices, training, saved, tmp_path, monkeypatch, small_files, workers
):
    monkeypatch.setattr(clips_module, "MAPPED_FROM_BYTES", 0)
    folder, clips = tmp_path / "index", voices(range(200), clips=3)
    on_ray = speaker_index.build(folder, saved("clips.npz", clips), training, bits=64, ray=True)
    here = SpeakerIndex.open(enrolled)
    assert len(on_ray.contents.gallery.shards) > 1
    assert_same_gallery(on_ray, here)
    assert on_ray.threshold(0.05) == here.threshold(0.05)

    before, more = all_bytes(folder), voices(range(1000, 1600))
    more.vectors[3] = np.nan
    with pytest.raises(UserError, match=r"bad\.npz: Embedding row 3 .* has a NaN"):
        speaker_index.add(folder, saved("bad.npz", more), ray=True)
    assert all_bytes(folder) == before


def test_actors_give_exactly_the_hits_of_one_process_also_after_a_death(sharded, voices, workers):
    queries = voices(range(300), take=1).vectors
    on_ray, here = SpeakerIndex.open(sharded, ray=True), SpeakerIndex.open(sharded)
    assert here.workers is None
    for k in 1, 200:
        np.testing.assert_equal(on_ray.search(queries, k, mode="scan"), here.search(queries, k, mode="scan"))
        os.kill(actor_pids(workers)[0], signal.SIGKILL)
    probed = on_ray.search(queries[:200], 1, mode="probe", effort=1).rows
    assert (probed == here.search(queries[:200], 1, mode="scan").rows).mean() > 0.95


def test_actors_follow_updates_and_an_open_index_outlasts_them(sharded, voices, workers):
    queries, old = voices(range(200), take=1).vectors, SpeakerIndex.open(sharded, ray=True)
    expected = SpeakerIndex.open(sharded).search(queries)
    new = speaker_index.remove(sharded, ["speaker1", "speaker2"])
    for _ in range(2):
        np.testing.assert_equal(SpeakerIndex.open(sharded, ray=True).search(queries), new.search(queries))
        np.testing.assert_equal(old.search(queries), expected)


def test_a_damaged_shard_is_an_error_and_no_shorter_answer(sharded, voices):
    shard = next(sharded.glob("shard-*"))
    shard.write_bytes(shard.read_bytes()[:-1])
    index = SpeakerIndex.open(sharded, ray=True)
    for _ in range(2):
        with pytest.raises(UserError, match="is damaged"):
            index.search(voices([0]).vectors)


def test_workers_that_keep_dying_are_an_error(sharded, voices, workers, monkeypatch):
    from evenvoice.runtime.ray import shard_actors

    class Dying(shard_actors.ShardSearcher):
        def search(self, *_):
            os._exit(1)

    index = SpeakerIndex.open(sharded, ray=True)
    index.search(voices([0]).vectors)
    workers._actors.dismiss()
    monkeypatch.setattr(shard_actors, "ShardSearcher", Dying)
    monkeypatch.setattr(shard_actors, "_ATTEMPTS", 2)
    with pytest.raises(Outage, match="died 2 times"):
        index.search(voices([0]).vectors)
