import numpy as np
import pytest

from evenvoice.store.embeddings import Embeddings


@pytest.fixture(scope="session")
def synthetic_corpus():
    """Makes embeddings from the number of speakers in each split. Variance falls from axis to axis."""

    def make(clips=8, dimension=24, **speakers_in_split):
        rng = np.random.default_rng(0)
        splits = np.repeat(list(speakers_in_split), list(speakers_in_split.values()))
        speakers = np.arange(len(splits)).repeat(clips)
        vectors = rng.normal(size=(len(splits), dimension))[speakers]
        vectors += 0.5 * rng.normal(size=vectors.shape) + 0.5
        vectors *= np.geomspace(1, 0.1, dimension)
        return Embeddings(np.arange(len(speakers)), vectors, speakers, splits[speakers])

    return make
