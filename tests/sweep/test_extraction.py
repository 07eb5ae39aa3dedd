import shutil
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

from evenvoice import pipeline
from evenvoice.config.space import load_space
from evenvoice.corpora.audio import read_clip
from evenvoice.dataset.corpus import open_corpus
from evenvoice.encoders.frames import FrameEncoder
from evenvoice.errors import UserError
from evenvoice.extraction.shards import Extraction
from evenvoice.store import fingerprints
from evenvoice.store.features import FeatureTable
from tiny_checkpoints import save_ecapa, save_hubert


class Job:
    """Eight clips and two random encoders in a folder of their own."""

    def __init__(self, folder, small_corpus, work):
        self.folder, self.work, self.store = folder, work, folder / "store"
        shutil.copytree(small_corpus.parent / "synthetic00", folder / "audio")
        self.clips = pd.DataFrame(
            {"id": [f"c{at}" for at in range(8)], "path": sorted(folder.glob("audio/*"))}
        )
        frames, speaker = save_hubert(folder / "hubert"), save_ecapa(folder / "ecapa")
        self.settings = [f"encoder.frames={frames}", f"encoder.speaker={speaker}", "encoder.precision=fp32"]
        self.settings += ["encoder.keep=frames", "encoder.layers=last"]

    def extract(self, *overrides):
        """What was extracted: the number of clips, and the kinds of table."""
        self.clips.to_csv(self.folder / "clips.csv", index=False)
        pipeline.extract(self.folder / "clips.csv", self.store, [*self.settings, *overrides])
        kinds = {table.folder.name.split("-")[0] for shard in self.work.shards for table in shard.tables}
        return sum(len(shard.clips) for shard in self.work.shards), kinds

    def corpus(self, *overrides):
        places = [f"data.manifest={self.folder / 'clips.csv'}", f"store.path={self.store}"]
        return open_corpus(
            load_space("default", [*self.settings, *places, *overrides]).corpus_settings, for_sweep=False
        )


@pytest.fixture
def job(tmp_path, small_corpus, work):
    return Job(tmp_path, small_corpus, work)


ALL = {"frames", "statistics", "speaker"}


def test_each_id_gets_the_features_of_its_own_clip_or_segment(job):
    job.clips = job.clips.sample(frac=1, random_state=0).assign(
        start=[0.2, *[None] * 7], end=[0.9, 0.5, *[None] * 6]
    )
    layers = "encoder.layers=[[2], [0, 2]]"
    job.extract(layers)
    corpus = job.corpus(layers)
    encoder = FrameEncoder(corpus.extraction.frame_encoder, torch.device("cpu"), "fp32")
    for _, clip in corpus.clips.iterrows():
        wave = read_clip(
            Path(clip["path"]), *(None if pd.isna(clip[bound]) else clip[bound] for bound in ("start", "end"))
        )
        for chosen, table in corpus.extraction.frames.items():
            (expected,) = encoder.encode([wave], chosen)
            np.testing.assert_allclose(table.read([clip["_key"]])[0], expected.frames, atol=5e-3)


def test_the_cache_misses_for_just_what_changed(job, monkeypatch):
    monkeypatch.setattr(fingerprints, "_SETTLED_SECONDS", 0)
    assert job.extract() == (8, ALL)
    assert job.extract() == (0, set())

    moved = (job.folder / "audio").rename(job.folder / "moved")
    job.clips = pd.DataFrame({"id": list("abcdefgh"), "path": sorted(moved.iterdir(), reverse=True)})
    assert job.extract() == (0, set())

    wave, rate = soundfile.read(job.clips["path"][0])
    soundfile.write(job.clips["path"][0], wave[::-1], rate)
    assert job.extract() == (1, ALL)
    assert job.extract("encoder.layers=1") == (8, {"frames"})
    assert job.extract("encoder.layers=0", "encoder.keep=pooled") == (0, set())
    save_hubert(job.folder / "hubert", intermediate_size=64)
    assert job.extract() == (8, {"frames", "statistics"})
    assert job.extract("encoder.precision=bf16") == (8, ALL)


def test_a_truncated_shard_is_made_again(job):
    job.extract()
    (shard,) = job.store.glob("*/speaker-*/*.arrow")
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-100])
    assert job.extract() == (8, {"speaker"})
    assert shard.read_bytes() == whole


def test_bad_clips_are_listed_and_too_many_stop_the_job(job):
    job.clips["path"][0].write_text("not audio")
    with pytest.raises(UserError, match=r"1 of 8 clips cannot be used, such as 'c0'.*data.max_bad_share"):
        job.extract()
    job.clips["path"][1].unlink()
    assert job.extract("data.max_bad_share=0.3") == (0, set())
    skipped = pd.read_csv(job.store / "v1" / "skipped.csv", index_col="id")["reason"]
    assert list(skipped.index) == ["c0", "c1"]
    assert "No such file" in skipped["c1"]


def test_missing_files_stop_the_job_before_any_extraction(job):
    job.clips["path"] = "elsewhere/" + job.clips["id"]
    with pytest.raises(UserError, match="8 of 8 clips"):
        job.extract()
    assert not job.work.shards


def test_the_disk_estimate_is_close_and_a_job_that_cannot_fit_never_starts(job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1000, 0, 1000))
        with pytest.raises(UserError, match=r"needs about .*B, but has .* free"):
            job.extract()
    corpus = job.corpus()
    estimate = corpus.extraction.bytes_needed(corpus.extraction.missing(corpus.clips))
    assert job.extract() == (8, ALL)
    assert estimate == pytest.approx(sum(path.stat().st_size for path in job.store.rglob("*.arrow")), rel=0.2)


def test_a_files_segments_are_read_one_after_another(tmp_path):
    paths, starts = np.tile(["/a.wav", "/b.wav"], 6), np.arange(12.0)
    clips = pd.DataFrame({"path": paths, "start": starts, "_key": starts.astype(str), "_bytes": range(12)})
    extraction = Extraction(store=tmp_path, precision="fp32", statistics=FeatureTable.within(tmp_path, "x"))
    (shard,) = extraction.missing(clips.assign(_problem=""))
    assert len(list(groupby(clip.path for clip in shard.clips))) == 2
