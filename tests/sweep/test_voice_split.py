import numpy as np
import pandas as pd
import pytest

from evenvoice import pipeline
from evenvoice.errors import UserError
from evenvoice.results.folder import RunFolder


@pytest.fixture
def run(small_sweep, clips, work, tmp_path):
    """Runs on the clips without their speakers and splits, with synthetic embeddings of their voices."""
    voices = pd.get_dummies(clips["speaker"]).to_numpy(float)
    vectors = voices + np.random.default_rng(0).normal(0, 0.01, voices.shape)
    np.savez(tmp_path / "voices.npz", ids=clips["id"].to_numpy(str), embeddings=vectors)

    def start(*overrides, rows=slice(None)):
        clips[rows].drop(columns=["speaker", "split"]).to_csv(tmp_path / "clips.csv", index=False)
        data = [
            f"data.manifest={tmp_path / 'clips.csv'}",
            f"data.speaker_embeddings={tmp_path / 'voices.npz'}",
        ]
        own = ["emotion.head=pooled", "codes=none", "emotion.variants=baseline", "clustering.variance=1"]
        pipeline.run("demo", tmp_path / "out", [*small_sweep, *data, *own, *overrides])
        return RunFolder(tmp_path / "out").read_clips().merge(clips[["id", "speaker"]], how="left")

    return start


def test_no_voice_is_on_two_sides_and_only_training_clips_are_copied(run, work, tmp_path):
    found = run("emotion.length_penalty=1", f"store.path={tmp_path / 'store'}")
    assert found.groupby("speaker")["split"].nunique().eq(1).all()
    assert found["split"].value_counts().to_dict() == {"train": 64, "valid": 16, "test": 16}
    copied = {clip.path for shard in work.shards for clip in shard.clips if clip.perturbation}
    assert copied == set(found.query("split == 'train'")["path"])
    assert "by their 12 pseudo-speakers" in " ".join(RunFolder(tmp_path / "out").read_sweep().notes)


def test_another_corpus_stays_the_only_test_set(run, clips, tmp_path):
    clips[80:].drop(columns=["speaker", "split"]).to_csv(tmp_path / "other.csv", index=False)
    found = run(f"data.test_manifest={tmp_path / 'other.csv'}", rows=slice(80))
    assert set(found.query("split == 'test'")["id"]) == set(clips["id"][80:])
    assert found.groupby("speaker")["split"].nunique().eq(1).all()


def test_training_audio_in_the_other_corpus_is_refused(run, clips, tmp_path):
    copies = clips[:16].drop(columns=["speaker", "split"]).assign(id=clips["id"][80:].array)
    copies.to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(UserError, match=r"same audio as the (train|valid) clip"):
        run(f"data.test_manifest={tmp_path / 'other.csv'}", rows=slice(80))


def test_voices_that_cannot_be_told_apart_are_refused(run, work):
    with pytest.raises(UserError, match=r"split by voice, which needs encoder\.speaker"):
        run("data.speaker_embeddings=none", "encoder.speaker=none")
    assert not work.shards
    with pytest.raises(UserError, match="pseudo-speakers are too few"):
        run(rows=slice(16))
