from pathlib import Path

import numpy as np
import pytest
from scipy import signal

from evenvoice.corpora.audio import SAMPLE_RATE, read_clip
from evenvoice.corpora.demo import write_demo_corpus
from evenvoice.corpora.manifest import is_synthetic, read_manifest, speakers_in_several_splits
from evenvoice.corpora.synthesiser import draw_voice, speak
from evenvoice.errors import UserError


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize("speakers", [12, 13, 21, 24])
def test_each_split_has_its_own_speakers_of_both_genders(tmp_path, speakers):
    manifest = read_manifest([write_demo_corpus(tmp_path, speakers, clips_each=2)])
    assert len(manifest) == 2 * speakers
    assert is_synthetic(manifest)
    assert speakers_in_several_splits(manifest) == []
    counts = manifest.groupby("split")[["speaker", "gender"]].nunique()
    assert set(counts.index) == {"train", "valid", "test"}
    assert counts["speaker"].min() >= 4
    assert counts["gender"].min() == 2


def test_the_bytes_depend_only_on_the_seed(tmp_path):
    for name, seed in (("first", 0), ("again", 0), ("other", 1)):
        write_demo_corpus(tmp_path / name, 3, 2, seed)
    assert contents(tmp_path / "first") == contents(tmp_path / "again") != contents(tmp_path / "other")


def test_a_clip_sounds_most_like_its_speakers_others(tmp_path):
    manifest = read_manifest([write_demo_corpus(tmp_path, 6, 8)])
    clips = [read_clip(Path(path)) for path in manifest["path"]]
    assert all(1 <= len(clip) / SAMPLE_RATE <= 1.8 for clip in clips)
    spectra = np.log([signal.welch(clip, nperseg=64)[1] for clip in clips])
    nearest = np.corrcoef(spectra).argsort()[:, -2]
    speakers = manifest["speaker"].to_numpy()
    assert (speakers[nearest] == speakers).mean() > 0.9


def test_prosody_follows_the_labels():
    voice = draw_voice(False, np.random.default_rng(0))

    def say(valence=0, arousal=0, dominance=0):
        return speak(voice, valence, arousal, dominance, np.random.default_rng(1))

    def voiced_share(wave):
        loudness = wave[:SAMPLE_RATE].reshape(-1, 160).std(axis=1)
        return (loudness > 0.3 * wave.std()).mean()

    def first_syllables_rise(wave):
        periods = [
            60 + np.correlate(part, part, "full")[len(part) - 1 :][60:250].argmax()
            for part in (wave[200:900], wave[1300:2000])
        ]
        return periods[0] / periods[1]

    assert say(arousal=0.8).std() > 1.5 * say(arousal=-0.8).std()
    assert voiced_share(say(dominance=0.8)) > voiced_share(say(dominance=-0.8)) + 0.25
    assert first_syllables_rise(say(valence=0.8)) > 1 > first_syllables_rise(say(valence=-0.8))


def test_too_few_speakers_are_refused(tmp_path):
    with pytest.raises(UserError, match="at least 3 speakers"):
        write_demo_corpus(tmp_path, speakers=2)
