"""On synthetic predictions, whose speakers have a known real difference and a known bias."""

import numpy as np
import pytest

from evenvoice.emotion.calibration import (
    ErrorSizes,
    Removal,
    calibrate,
    choose_removal,
    error_sizes,
    with_ratings,
)
from evenvoice.metrics.agreement import ccc
from evenvoice.metrics.discrimination import Groups, discrimination


def calibrated(predictions, clusters, removal):
    return calibrate(predictions, clusters, np.zeros(len(clusters)), removal)


def corpus(real, bias, speakers=30, seed=0, spread=1.0):
    random, speaker = np.random.default_rng(seed), np.repeat(np.arange(speakers), 80)
    labels = random.normal(0, real, speakers)[speaker] + random.normal(0, 0.15, len(speaker))
    errors = random.normal(0, bias, speakers)[speaker] + random.normal(0, 0.08, len(speaker))
    return spread * (labels + errors)[:, None], labels, speaker


def fitted(predictions, labels, speaker, largest=1):
    return Removal(*choose_removal(predictions, speaker, labels, Groups(speaker), largest))


def figures(removal, predictions, labels, speaker):
    adjusted = calibrated(predictions, speaker, removal)[:, 0]
    return ccc(labels, adjusted), discrimination(adjusted - labels, Groups(speaker))


def test_each_target_loses_its_share_of_an_offset_and_less_of_a_small_clusters():
    clusters, shares = np.repeat(["big", "small", "lone"], [81, 5, 1]), np.array([0.5, 0.2, 0])
    predictions = np.random.default_rng(0).normal(
        np.repeat([0, 0.3, 0.6], [81, 5, 1])[:, None], 0.05, (87, 3)
    )
    removed = predictions - calibrated(predictions, clusters, Removal(shares))
    for name, trust in ("big", 80 / 96), ("small", 4 / 20), ("lone", 0):
        offset = predictions[clusters == name].mean(0) - predictions.mean(0)
        assert np.allclose(removed[clusters == name], shares * trust * offset)


@pytest.mark.parametrize("clips", [1, 50])
def test_without_a_reference_a_lone_clip_or_one_cluster_passes_unchanged(clips):
    predictions = np.random.default_rng(0).uniform(-1, 1, (clips, 3)).astype(np.float32)
    assert np.array_equal(calibrated(predictions, np.zeros(clips), Removal(1)), predictions)


def test_one_voice_far_from_many_loses_no_more_than_the_limit():
    voices = np.repeat(np.arange(100), 50)
    predictions = 0.5 * (voices == 0)[:, None]
    assert (predictions - calibrated(predictions, voices, Removal(0.5, 0.1))).max() == pytest.approx(0.1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("real", "bias", "most_left"), [(0.02, 0.1, 0.55), (0.1, 0.1, 0.9), (0.2, 0.02, 1.05), (0.15, 0, 1.05)]
)
def test_new_speakers_lose_bias_and_keep_their_real_differences(real, bias, most_left, seed):
    removal, new = fitted(*corpus(real, bias, seed=seed)), corpus(real, bias, 200, seed=seed + 100)
    (ccc_before, before), (ccc_after, after) = figures(Removal(0), *new), figures(removal, *new)
    assert after <= most_left * before
    assert ccc_after >= 0.99 * ccc_before


def test_few_speakers_get_a_smaller_share_than_many():
    few, many = (
        np.mean([fitted(*corpus(0, 0.1, count, seed)).shares for seed in range(9)]) for count in (2, 40)
    )
    assert 0.3 < few < 0.5 < 0.8 < many


def test_no_share_costs_over_a_hundredth_of_the_validation_ccc():
    """A weak model whose speakers' means hold most of what it knows."""
    random, speaker = np.random.default_rng(0), np.repeat(np.arange(60), 80)
    real = random.normal(0, 0.15, 60)
    labels = real[speaker] + random.normal(0, 0.15, len(speaker))
    predictions = (0.5 * real + random.normal(0, 0.15, 60))[speaker, None]
    slope = np.polyfit(predictions[:, 0], predictions[:, 0] - labels, 1)[0]
    before, unlimited, after = (
        figures(removal, predictions, labels, speaker)[0]
        for removal in (Removal(0), Removal(slope), fitted(predictions, labels, speaker))
    )
    assert unlimited < 0.9 * before < 0.99 * before <= after


def test_two_speakers_with_opposite_moods_keep_them():
    removal = fitted(*corpus(0.01, 0.03))
    random, speaker = np.random.default_rng(1), np.repeat([0, 1], 40)
    labels = np.array([0.4, -0.4])[speaker] + random.normal(0, 0.15, 80)
    pair = (labels + random.normal(0, 0.1, 80))[:, None], labels, speaker
    before = figures(Removal(0), *pair)[0]
    assert figures(Removal(removal.shares), *pair)[0] < before - 0.1
    assert figures(removal, *pair)[0] > before - 0.03


def test_the_largest_share_is_kept_to_and_a_perfect_model_is_left_alone():
    assert fitted(*corpus(0, 0.1), largest=0.3).shares == 0.3
    _, labels, speaker = corpus(0.1, 0)
    assert fitted(labels[:, None], labels, speaker).shares == 0
    assert fitted(np.zeros((len(labels), 1)), np.zeros(len(labels)), speaker).shares == 0


def test_a_voice_alone_is_compared_with_the_reference_and_a_stray_clip_changes_little():
    removal, voices = Removal(0.5, 0.1, reference=0.1), np.append(np.zeros(81), 1)
    predictions = np.full((82, 1), 0.2)
    alone = calibrated(predictions[:-1], voices[:-1], removal)
    assert alone == pytest.approx(0.2 - 0.5 * 80 / 96 * 0.1)
    with_stray = calibrated(predictions, voices, removal)
    assert with_stray[:-1] == pytest.approx(alone, abs=1e-3) and with_stray[-1] == 0.2


def test_a_voice_alone_keeps_a_mood_that_lies_far_beyond_validations_voices():
    removed = [
        mean - calibrated(np.full((81, 1), mean), np.zeros(81), Removal(0.5, 0.05, 0))[0, 0]
        for mean in np.linspace(0, 0.9, 30)
    ]
    assert 0.045 < max(removed) <= 0.05 and removed[-1] < 0.01


def test_a_shift_that_many_voices_share_stays():
    predictions, _, speaker = corpus(0.05, 0.05, speakers=60)
    shifted = calibrated(predictions + 0.3, speaker, Removal(0.5, np.inf, 0))
    assert shifted.mean() == pytest.approx(predictions.mean() + 0.3, abs=0.005)


@pytest.mark.parametrize(("bias", "most_left"), [(0, 1.1), (0.03, 0.92), (0.1, 0.5)])
def test_rated_clips_are_trusted_as_far_as_validations_errors_allow(bias, most_left):
    random, speaker = np.random.default_rng(0), np.repeat(np.arange(300), 60)
    valid, new = random.normal(0, bias, (2, 300))[:, speaker] + random.normal(0, 0.15, (2, len(speaker)))
    sizes = error_sizes(valid[:, None], [Groups(speaker)])
    assert np.ravel(sizes) == pytest.approx([0.15, bias], abs=0.01)
    rated, unrated = (part.mean(1) for part in np.split(new.reshape(300, 60), [16], axis=1))
    found = with_ratings(np.zeros(300), rated, np.full(300, 16), sizes)
    assert np.abs(unrated - found).mean() < most_left * np.abs(unrated).mean()


def test_ratings_that_validation_cannot_explain_overrule_it():
    found = with_ratings(np.full(2, 0.01), np.full(2, 0.4), np.array([16, 0]), ErrorSizes(0.15, 0))
    assert found == pytest.approx([0.4, 0.01], abs=0.005)
