import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from evenvoice.clustering.diagnostics import diagnose
from evenvoice.clustering.pseudo_speakers import ClusterSettings, find_pseudo_speakers
from evenvoice.store.embeddings import read_embeddings

UNEVEN = np.linspace(30, 300, 12).astype(int)


def agreement(embeddings):
    labels = find_pseudo_speakers(embeddings, ClusterSettings()).labels
    return adjusted_rand_score(embeddings.speakers, labels)


@pytest.fixture(scope="module")
def crema(shared):
    return read_embeddings(shared / "data/embeddings/crema-d.npz")


@pytest.mark.parametrize(
    "voices",
    [
        pytest.param({"sizes": UNEVEN}, id="uneven speakers"),
        pytest.param({"sizes": UNEVEN, "mood": 0.8}, id="moods that outweigh the voice"),
        pytest.param({"sizes": UNEVEN, "offset": 10}, id="an encoder with a narrow cone"),
        pytest.param({"sizes": [1000] + [40] * 8, "mood": 0.3}, id="a host and guests"),
        pytest.param({"sizes": [700, 700], "mood": 0.3}, id="two speakers"),
        pytest.param({"sizes": [40] * 3, "offset": 10, "dimension": 768}, id="fewer clips than dimensions"),
        pytest.param({"sizes": [8] * 5}, id="a handful of clips each"),
        pytest.param({"sizes": [40] * 100, "noise": 1, "dimension": 128}, id="many speakers"),
    ],
)
def test_it_finds_synthetic_speakers(synthetic_voices, voices):
    assert agreement(synthetic_voices(**voices)) > 0.95


@pytest.mark.parametrize("clips", [20, 80, 600])
def test_one_synthetic_speaker_is_one_cluster(synthetic_voices, clips):
    assert not find_pseudo_speakers(synthetic_voices([clips], mood=0.15), ClusterSettings()).labels.any()


def test_it_finds_the_actors_of_emotional_speech(crema):
    ari = diagnose(crema, find_pseudo_speakers(crema, ClusterSettings())).set_index("split")["ari"]
    assert ari["test"] >= 0.85
    assert ari["train"] >= 0.80


def test_it_finds_actors_with_uneven_numbers_of_clips(crema):
    rng = np.random.default_rng(0)
    actors = np.unique(crema.speakers[crema.splits == "test"])
    rows = [
        rng.permutation(np.flatnonzero(crema.speakers == actor))[: rng.integers(30, 83)] for actor in actors
    ]
    assert agreement(crema.take(np.concatenate(rows))) >= 0.8


def test_one_actors_emotions_are_one_cluster(crema):
    for actor in np.unique(crema.speakers[crema.splits == "test"]):
        assert agreement(crema.take(crema.speakers == actor)) == 1


def test_it_finds_the_readers_of_librispeech(shared):
    assert agreement(read_embeddings(shared / "data/embeddings/librispeech-dev-clean.npz")) >= 0.97
