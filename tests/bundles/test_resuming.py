"""A `predict` on workers that is stopped, with workers in this process."""

import shutil
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch

from evenvoice import feature_store, prediction
from evenvoice.bundles import features
from evenvoice.errors import UserError
from evenvoice.extraction.shard_writer import ShardWriter
from evenvoice.extraction.shards import Shard


class Workers:
    def __init__(self, own_precision="fp32", stop_after=None, meanwhile=None):
        self.own_precision, self.stop_after, self.meanwhile = own_precision, stop_after, meanwhile
        self.encoded = []

    def precision(self, shards):
        return self.own_precision

    def extract(self, extraction, shards):
        writer = ShardWriter(extraction, torch.device("cpu"))
        for shard in shards:
            for clip in shard.clips:
                if len(self.encoded) == self.stop_after:
                    raise KeyboardInterrupt
                writer.write(Shard([clip], shard.tables))
                self.encoded.append(extraction.precision)
        if self.meanwhile:
            self.meanwhile()


@pytest.fixture
def audio(clips, tmp_path):
    (folder := tmp_path / "audio").mkdir()
    return [shutil.copy(path, folder / f"{at}{path.suffix}") for at, path in enumerate(clips["path"][:12])]


@pytest.fixture
def predict(paper_run, audio, tmp_path, monkeypatch):
    # Three parts, each planned like a large one.
    monkeypatch.setattr(features, "WORKERS_PART_BYTES", 4)
    monkeypatch.setattr(features, "_stored_bytes", lambda _, seconds: np.full(len(seconds), 0.99))
    monkeypatch.setattr(features, "_ONE_SHARD_SECONDS", 0)

    def run(workers, model="baseline-seed0"):
        monkeypatch.setattr(prediction, "Executor", lambda settings: nullcontext(workers))
        settings = ["ray.cpus=1", f"store.path={tmp_path / 'store'}"]
        return prediction.predict(paper_run / "models" / model, audio, None, settings)

    return run


def stop(predict):
    with pytest.raises(KeyboardInterrupt):
        predict(Workers(stop_after=6))


def test_it_goes_on_where_it_stopped_in_the_precision_that_it_began_in(predict, tmp_path):
    unbroken = predict(Workers())
    stop(predict)
    pd.testing.assert_frame_equal(predict(later := Workers("bf16")), unbroken)
    assert later.encoded == ["fp32"] * 6
    assert not list((tmp_path / "store").rglob("unfinished-*"))


def test_it_does_not_ask_again_for_the_space_that_it_holds(predict, monkeypatch):
    stop(predict)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1000, 1000, 0))
    with pytest.raises(UserError, match="Free some space"):
        predict(Workers(), "baseline-seed1")
    assert len(predict(Workers())) == 12


def test_other_audio_or_another_model_takes_nothing_from_it(predict, audio):
    stop(predict)
    predict(other_model := Workers(), "baseline-seed1")
    first, second = (path.read_bytes() for path in audio[:2])
    audio[0].write_bytes(second), audio[1].write_bytes(first)
    predict(other_audio := Workers())
    assert len(other_model.encoded) == len(other_audio.encoded) == len(audio)


def test_a_damaged_part_is_done_again(predict, tmp_path):
    unbroken = predict(Workers())
    stop(predict)
    (part,) = (tmp_path / "store").rglob("part-*")
    part.write_bytes(part.read_bytes()[:-1])
    pd.testing.assert_frame_equal(predict(Workers()), unbroken)


def test_the_same_job_twice_at_once_gives_both_their_results(predict):
    inner = []
    outer = predict(Workers(meanwhile=lambda: inner or inner.append(predict(Workers()))))
    pd.testing.assert_frame_equal(outer, inner[0])


def test_what_it_left_can_be_pruned_but_not_while_it_runs(predict, tmp_path):
    store = tmp_path / "store"
    stop(predict)
    (name,) = feature_store.info(store)["table"]
    with pytest.raises(UserError, match="A running job uses unfinished-"):
        predict(Workers(meanwhile=lambda: feature_store.prune(name, store)))
    feature_store.prune(name, store)
    assert feature_store.info(store).empty
