"""Results and features are reused only where the method and the precision are the same."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile

from evenvoice import pipeline, register
from evenvoice.config.space import load_space
from evenvoice.dataset.corpus import open_corpus
from evenvoice.emotion.variants import VARIANTS
from evenvoice.store.features import FeatureTable


@pytest.fixture
def settings(small_sweep, tmp_path):
    own = ["emotion.head=pooled", "emotion.epochs=1", "emotion.lambdas=0.5", "codes.bits=8"]
    return [*small_sweep, *own, "encoder.speaker=frame-statistics", f"store.path={tmp_path / 'store'}"]


@pytest.fixture
def run(settings, work, tmp_path):
    return lambda *overrides: pipeline.run("demo", tmp_path / "out", [*settings, *overrides])


def extracted(work):
    return sum(len(shard.clips) for shard in work.shards)


def test_a_new_version_of_a_method_trains_its_trials_again_and_no_others(run, work, monkeypatch):
    def trained_again():
        run()
        return {getattr(trial, "variant", None) or trial.method for trial in work.trials}

    run()
    monkeypatch.setitem(VARIANTS, "fair_gender", replace(VARIANTS["fair_gender"], version=9))
    monkeypatch.setitem(register.code["lsh"].traits, "version", 9)
    assert trained_again() == {"fair_gender", "lsh"}
    monkeypatch.setitem(register.head["pooled"].traits, "version", 9)
    assert trained_again() == {"baseline", "fair_gender", "fair_speaker"}


def test_auto_is_filed_and_recorded_as_the_precision_that_it_came_to(run, work):
    work.precision = "bf16"
    assert set(run("codes=none")["encoder_precision"]) == {"bf16"}
    run("codes=none", "encoder.precision=bf16")
    assert (extracted(work), work.trials) == (0, [])
    assert set(run("codes=none", "encoder.precision=fp32")["encoder_precision"]) == {"fp32"}
    assert extracted(work) == 96


@pytest.mark.parametrize(("stored", "precision", "count"), [(92, "bf16", 4), (40, "fp32", 96)])
def test_another_machine_never_mixes_its_precision_in(
    stored, precision, count, run, settings, work, clips, tmp_path
):
    clips[:stored].to_csv(tmp_path / "some.csv", index=False)
    work.precision = "bf16"
    pipeline.extract(tmp_path / "some.csv", tmp_path / "store", [*settings, "emotion.length_penalty=0"])
    work.precision = "fp32"
    assert set(run("codes=none")["encoder_precision"]) == {precision}
    assert extracted(work) == count


def test_features_stored_under_auto_are_used_and_only_the_copies_are_added(run, settings, work):
    corpus = open_corpus(load_space("demo", settings).corpus_settings)
    pipeline.Executor(None).extract(corpus.extraction, corpus.extraction.missing(corpus.clips))
    assert set(run("codes=none")["encoder_precision"]) == {"auto"} and not extracted(work)
    first = run("codes=none", "emotion.length_penalty=1")
    assert extracted(work) == (corpus.clips["split"] == "train").sum()
    assert all(clip.perturbation for shard in work.shards for clip in shard.clips)
    work.precision = "bf16"
    pd.testing.assert_frame_equal(run("codes=none", "emotion.length_penalty=1"), first)
    assert (extracted(work), work.trials) == (0, [])
    named = run("codes=none", "emotion.length_penalty=1", "encoder.precision=fp32")
    assert (set(first["encoder_precision"]), set(named["encoder_precision"])) == ({"auto+fp32"}, {"fp32"})
    assert len(work.trials) == len(named)


def as_first_release_wrote_it(path):
    shard = pa.ipc.open_file(path.read_bytes()).get_batch(0).replace_schema_metadata()
    with pa.ipc.new_file(path.with_name(f"earlier{path.name}"), shard.schema) as writer:
        writer.write(shard)
    path.unlink()


def test_only_misread_clips_of_an_earlier_release_are_extracted_again(settings, work, clips, tmp_path):
    wave, rate = soundfile.read(clips["path"][0])
    soundfile.write(tmp_path / "opposite.wav", np.stack([wave, -wave], 1), rate)
    paths = [tmp_path / "opposite.wav", clips["path"][0]]
    pd.DataFrame({"id": ["a", "b"], "path": paths}).to_csv(tmp_path / "two.csv", index=False)
    pipeline.extract(tmp_path / "two.csv", tmp_path / "store", settings)
    for path in list(tmp_path.rglob("*.arrow")):
        as_first_release_wrote_it(path)
    for expected in [str(paths[0])], []:
        pipeline.extract(tmp_path / "two.csv", tmp_path / "store", settings)
        assert [clip.path for shard in work.shards for clip in shard.clips] == expected


def test_a_clip_that_an_earlier_release_refused_is_tried_again(tmp_path):
    table = FeatureTable(tmp_path)
    path = table.write({"clip": "it crashed the decoder 3 times (Killed)"})
    assert list(table.problems()) == ["clip"]
    as_first_release_wrote_it(path)
    assert table.problems() == {}


def test_two_channels_of_one_file_are_two_clips(settings, clips, tmp_path):
    rows = pd.DataFrame({"id": list("abc"), "path": clips["path"][0], "audio_channel": [None, 1, 2]})
    rows.to_csv(tmp_path / "call.csv", index=False)
    space = load_space("demo", [*settings, f"data.manifest={tmp_path / 'call.csv'}"])
    assert open_corpus(space.corpus_settings, for_sweep=False).clips["_key"].is_unique


def test_adding_robust_extracts_its_copies_alone_and_retrains_no_other_variant(run, work, tmp_path):
    settings = ["codes=none", "emotion.length_penalty=1"]
    run(*settings, "emotion.variants=baseline")
    trials = run(*settings, "emotion.variants=[baseline, robust]", "emotion.perturbations=[noise, level]")
    assert [trial.variant for trial in work.trials] == ["robust"]
    assert trials["perturbations"].dropna().tolist() == ["level+noise"]
    copied = [clip.path for shard in work.shards for clip in shard.clips]
    train = pd.read_parquet(tmp_path / "out" / "clips.parquet").query("split == 'train'")
    assert sorted(copied) == sorted(train["path"])
    assert (tmp_path / "out" / "models" / "robust-seed0" / "bundle.json").exists()
