"""A mock of an NFS client, which remembers "no such file" until the folder is listed."""

import errno
import io
import os
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from evenvoice.emotion.space import EmotionSpace
from evenvoice.errors import UserError
from evenvoice.results.folder import PACKS, RunFolder
from evenvoice.runtime.ray.trainable import _require_mark
from evenvoice.store import visibility
from evenvoice.store.features import FeatureTable
from evenvoice.store.results import TrialResult
from evenvoice.sweep.pack_queue import PackQueue
from evenvoice.sweep.plan import Plan


class Client:
    def __init__(self, root, monkeypatch):
        self._root, self._is_caching, self.absent, self.heeds_listings = root, True, set(), True
        for module, name in (os, "stat"), (io, "open"), (os, "scandir"):
            monkeypatch.setattr(module, name, self._cached(getattr(module, name), name == "scandir"))

    @contextmanager
    def another_machine(self):
        self._is_caching = False
        yield
        self._is_caching = True

    def _cached(self, call, is_listing):
        def cached(given, *arguments, **options):
            if not self._is_caching or not str(given).startswith(str(self._root)):
                return call(given, *arguments, **options)
            steps = [*reversed(Path(given).parents), Path(given)]
            if self.absent.intersection(steps):
                raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(given))
            if is_listing and self.heeds_listings:
                self.absent = {path for path in self.absent if path.parent != Path(given)}
            try:
                return call(given, *arguments, **options)
            except FileNotFoundError:
                self.absent.add(next(step for step in steps if not os.access(step, os.F_OK)))
                raise

        return cached


@pytest.fixture
def client(tmp_path, monkeypatch):
    return Client(tmp_path, monkeypatch)


@pytest.fixture
def sweep(tmp_path, client):
    plan = Plan(emotion_packs=EmotionSpace(lambdas=(1, 2)).packs({"fair_speaker": "speaker"}, [(1,)], [0]))
    plan.add("emotion", plan.emotion_packs, "data")
    folder, trials = RunFolder(tmp_path), list(plan.trials.values())
    (tmp_path / PACKS).mkdir()
    queue = PackQueue(plan, {trial.key for trial in trials if not folder.is_finished(trial)}, folder, 1)

    def finish():
        with client.another_machine():
            for trial in trials:
                folder.save(trial, TrialResult(metrics={}, weights={"w": np.ones(2)}), "")

    return SimpleNamespace(folder=folder, trials=trials, queue=queue, finish=finish)


def test_a_table_that_was_absent_shows_a_workers_shards(client, tmp_path):
    table = FeatureTable.within(tmp_path / "store", "statistics")
    assert table.problems() == {}
    with client.another_machine():
        shard = table.write({"good": np.ones((1, 2), np.float32), "bad": "it is empty"})
    assert not shard.exists()
    assert table.problems() == {"good": "", "bad": "it is empty"}
    assert table.read(["good"])[0].tolist() == [[1, 1]]


@pytest.mark.parametrize("worker_dies", [False, True])
def test_finished_trials_are_neither_trained_again_nor_failed(sweep, worker_dies):
    sweep.finish()
    pack = sweep.queue.take()
    sweep.queue.kept_dying(pack, lost_a_node=False) if worker_dies else sweep.queue.ended(pack, {})
    assert not (sweep.queue.waiting or sweep.queue.failures or sweep.queue.unsettled)
    assert all(map(sweep.folder.is_finished, sweep.trials))


def test_a_worker_is_believed_where_a_listing_clears_nothing(sweep, client, monkeypatch):
    client.heeds_listings = False
    sweep.finish()
    pack = sweep.queue.take()
    with monkeypatch.context() as patch, pytest.raises(UserError, match="this machine cannot see it"):
        patch.setattr(visibility, "_CACHE_SECONDS", 0)
        sweep.queue.ended(pack, {}, pack.keys)
    monkeypatch.setattr(visibility.time, "sleep", lambda _: client.absent.clear())
    sweep.queue.ended(pack, {}, pack.keys)
    assert not (sweep.queue.waiting or sweep.queue.failures or sweep.queue.unsettled)


def test_a_checkpoint_from_after_the_last_look_forgives_earlier_deaths(sweep, client):
    pack = sweep.queue.take()
    with client.another_machine():
        pack.checkpoint.write_text("state")
    sweep.queue.kept_dying(pack, lost_a_node=False)
    assert [len(pack.keys) for pack in sweep.queue.waiting] == [2]


def test_a_worker_finds_the_mark_in_a_folder_that_was_absent(client, tmp_path):
    work = SimpleNamespace(folder=RunFolder(tmp_path / "out"), mark=tmp_path / "out" / ".packs" / "a.mark")
    with pytest.raises(UserError, match="A worker cannot see"):
        _require_mark(work)
    with client.another_machine():
        work.mark.parent.mkdir(parents=True)
        work.mark.touch()
    _require_mark(work)
