import numpy as np
import pytest

from evenvoice import speaker_index
from evenvoice.errors import UserError
from evenvoice.index.strangers import Strangers


def met(scores, gallery_size):
    """`scores` is voices × clips."""
    shares = np.full(scores.size, 1 / scores.shape[1])
    return Strangers(scores.ravel(), scores.ravel(), np.full(scores.size, gallery_size), shares)


def test_the_rate_holds_when_look_alikes_alarm_with_every_clip():
    rng = np.random.default_rng(0)

    def scores(voices):
        return rng.normal(size=(voices, 1)) + 0.05 * rng.normal(size=(voices, 20))

    strangers = scores(2000)
    rates = [
        (strangers > met(scores(25), 50).threshold(0.05, 50, stand_ins=False)).mean() for _ in range(600)
    ]
    assert 0.03 < np.mean(rates) <= 0.05


def test_the_rate_holds_for_stand_ins_that_match_in_pairs():
    rng, rates = np.random.default_rng(0), []
    for _ in range(600):
        pairs = np.triu(rng.random((20, 20)), 1)
        threshold = met((pairs + pairs.T).max(axis=1, keepdims=True), 20).threshold(0.1, 20, stand_ins=True)
        rates.append(1 - threshold**20)
    assert 0.05 < np.mean(rates) <= 0.11


def test_many_clips_of_few_people_promise_no_low_rate(index, voices):
    calibrated = speaker_index.calibrate(index, voices(range(5000, 5019), clips=50))
    assert 0 < calibrated.threshold(0.05) < 1
    with pytest.raises(UserError, match=r"Allow a rate of 0\.05, or .* 99 or more people"):
        calibrated.threshold(0.01)


def test_enrolling_the_same_people_again_adds_no_evidence(index, voices):
    again = speaker_index.add(index, voices(range(200), take=1), replace=True)
    with pytest.raises(UserError, match=r"Allow a rate of 0\.01,"):
        again.threshold(0.006)


def test_an_index_of_one_speaker_can_be_calibrated(voices, training, tmp_path):
    speaker_index.build(tmp_path, voices([0], clips=3), training, bits=32)
    index = speaker_index.calibrate(tmp_path, voices(range(1, 200)))
    own, others = voices([0], clips=20, take=1), voices(range(500, 2500))
    assert (index.search(own.vectors, false_alarms=0.05).rows == 0).all()
    assert 0.02 < (index.search(others.vectors, false_alarms=0.05).rows == 0).mean() < 0.08


@pytest.mark.parametrize("bits", [None, 32])
def test_a_pool_has_no_threshold_until_it_is_calibrated(voices, training, tmp_path, bits):
    speaker_index.build(tmp_path, voices(range(100), clips=4), bits and training, bits=bits, pool=True)
    with pytest.raises(UserError, match="index calibrate"):
        speaker_index.search(tmp_path, voices([0], take=1), false_alarms=0.05)
    index = speaker_index.calibrate(tmp_path, voices(range(1000, 2000)))
    for people, low, high in (range(100), 0.8, 1), (range(5000, 7000), 0.03, 0.07):
        assert (
            low
            <= (index.search(voices(people, take=1).vectors, 1, false_alarms=0.05).rows >= 0).mean()
            <= high
        )
