import pickle
from dataclasses import replace

import numpy as np
import pytest

from evenvoice.codes.protocol import retrieval_sets
from evenvoice.errors import UserError


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def speakers_of(centred, sets, corpus):
    return corpus.speakers[((centred + sets.mean) @ unit(corpus.vectors).T).argmax(axis=1)]


@pytest.fixture
def enrolled(synthetic_corpus):
    """Rows 0 to 79 train. Of each later speaker's eight clips, two enrol and six are queries."""
    corpus = synthetic_corpus(train=10, query=3)
    return replace(corpus, splits=["train"] * 80 + (["enroll"] * 2 + ["query"] * 6) * 3)


def test_the_gallery_is_each_speakers_mean_less_the_training_mean(enrolled):
    sets = retrieval_sets(enrolled)
    expected = [unit(enrolled.vectors[row : row + 2]).mean(axis=0) - sets.mean for row in (80, 88, 96)]
    np.testing.assert_allclose(sets.test.gallery, expected, atol=1e-6)
    np.testing.assert_allclose(sets.train.mean(axis=0), 0, atol=1e-6)
    assert len(sets.test.queries) == 18
    assert (speakers_of(sets.test.queries, sets, enrolled).astype(int) == 10 + sets.test.targets).all()


def test_three_clips_of_each_test_speaker_enrol_and_the_rest_are_queries(synthetic_corpus):
    corpus = synthetic_corpus(train=10, test=4)
    sets = retrieval_sets(corpus)
    assert np.bincount(sets.test.targets).tolist() == [5] * 4
    for target in range(4):
        clips = unit(corpus.vectors[corpus.speakers == str(10 + target)]) - sets.mean
        used = 3 * sets.test.gallery[target] + sets.test.queries[sets.test.targets == target].sum(axis=0)
        np.testing.assert_allclose(used, clips.sum(axis=0), atol=1e-5)


@pytest.mark.parametrize(("valid", "trained_on", "validated_on"), [(0, 10, 4), (1, 10, 4), (3, 14, 3)])
def test_validation_speakers_are_neither_trained_nor_tested(
    synthetic_corpus, valid, trained_on, validated_on
):
    corpus = synthetic_corpus(train=14, valid=valid, test=4)
    sets = retrieval_sets(corpus)
    groups = [
        set(speakers_of(part, sets, corpus)) for part in (sets.train, sets.valid.queries, sets.test.queries)
    ]
    assert [len(group) for group in groups] == [trained_on, validated_on, 4]
    assert len(set.union(*groups)) == trained_on + validated_on + 4


def test_a_valid_split_of_training_speakers_is_not_used(synthetic_corpus):
    corpus = synthetic_corpus(clips=12, train=14, test=4)
    corpus = replace(corpus, splits=(["train"] * 6 + ["valid"] * 6) * 14 + ["test"] * 48)
    sets = retrieval_sets(corpus)
    assert not set(speakers_of(sets.train, sets, corpus)) & set(speakers_of(sets.valid.queries, sets, corpus))


def test_the_fingerprint_follows_content_and_not_row_order(synthetic_corpus):
    corpus = synthetic_corpus(train=10, test=4)
    sets = pickle.loads(pickle.dumps(retrieval_sets(corpus)))
    shuffled = retrieval_sets(corpus.take(np.random.default_rng(0).permutation(len(corpus))))
    np.testing.assert_array_equal(shuffled.train, sets.train)
    assert shuffled.fingerprint == sets.fingerprint
    corpus.vectors[-1, 0] += 1
    assert retrieval_sets(corpus).fingerprint != sets.fingerprint


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"test": 5}, "No clip is in a `train` split"),
        ({"train": 10, "test": 1}, "two `test` speakers"),
        ({"train": 10, "test": 5, "clips": 3}, "more than 3 clips"),
        ({"train": 3, "test": 5}, "two validation speakers"),
        ({"train": 10, "query": 5}, "no clip is in `enroll`"),
        ({"train": 10, "enroll": 2, "query": 1}, "by speaker 12, who has no `enroll` clip"),
    ],
)
def test_splits_that_cannot_support_retrieval_say_why(synthetic_corpus, sizes, message):
    with pytest.raises(UserError, match=message):
        retrieval_sets(synthetic_corpus(**sizes))


def test_missing_speakers_and_constant_embeddings_say_why(enrolled):
    with pytest.raises(UserError, match="needs speaker ids"):
        retrieval_sets(replace(enrolled, speakers=None))
    with pytest.raises(UserError, match="`query` clip 103 has no speaker"):
        retrieval_sets(replace(enrolled, speakers=[*enrolled.speakers[:-1], ""]))
    with pytest.raises(UserError, match="are the same"):
        retrieval_sets(replace(enrolled, vectors=np.ones_like(enrolled.vectors)))
