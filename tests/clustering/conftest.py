import numpy as np
import pytest

from evenvoice.store.embeddings import Embeddings


@pytest.fixture(scope="session")
def synthetic_voices():
    """Makes embeddings from each speaker's number of clips.

    `mood` moves clips along three directions that all speakers share, and `offset` moves them all alike.
    """

    def make(sizes, dimension=64, noise=0.6, mood=0.0, offset=0.0, seed=0):
        rng = np.random.default_rng(seed)
        speakers = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
        vectors = rng.normal(size=(len(sizes), dimension))[speakers] + offset * rng.normal(size=dimension)
        vectors += noise * rng.normal(size=vectors.shape)
        vectors += mood * rng.normal(size=(len(speakers), 3)) @ rng.normal(size=(3, dimension))
        return Embeddings(np.arange(len(speakers)), vectors, speakers)

    return make
