import numpy as np
import pytest

from evenvoice.emotion.adjustments import calibrate, worsens_residuals
from evenvoice.metrics.discrimination import Groups


def test_calibration_removes_a_share_of_each_offset_and_less_of_a_small_clusters():
    clusters = np.repeat(["big", "small", "lone"], [81, 5, 1])
    predictions = np.random.default_rng(0).normal(
        np.repeat([0.0, 0.3, 0.6], [81, 5, 1])[:, None], 0.05, (87, 3)
    )
    removed = predictions - calibrate(predictions, clusters, 0.5)
    for name, trust in ("big", 80 / 96), ("small", 4 / 20), ("lone", 0):
        offset = predictions[clusters == name].mean(0) - predictions.mean(0)
        assert np.allclose(removed[clusters == name], 0.5 * trust * offset)


@pytest.mark.parametrize("clips", [1, 50])
def test_a_lone_clip_or_one_cluster_passes_unchanged(clips):
    predictions = np.random.default_rng(0).uniform(-1, 1, (clips, 3)).astype(np.float32)
    assert np.array_equal(calibrate(predictions, np.zeros(clips), 1), predictions)


@pytest.mark.parametrize(("real", "bias", "worse"), [(0.0, 0.1, False), (0.2, 0.02, True)])
def test_removing_bias_is_allowed_but_erasing_real_differences_is_not(real, bias, worse):
    random, speakers = np.random.default_rng(0), np.repeat(np.arange(20), 80)
    labels = random.normal(0, real, (20, 3))[speakers] + random.normal(0, 0.2, (1600, 3))
    predictions = labels + random.normal(0, bias, (20, 3))[speakers] + random.normal(0, 0.1, (1600, 3))
    adjusted = calibrate(predictions, speakers, 0.7)
    assert worsens_residuals(adjusted[:, None], predictions[:, None], labels, Groups(speakers)) is worse


def test_too_few_speakers_for_an_interval_are_no_licence_to_erase_differences():
    random, speakers = np.random.default_rng(0), np.repeat(np.arange(3), 80)
    labels = np.array([-0.3, 0, 0.3])[speakers, None] + random.normal(0, 0.2, (240, 3))
    predictions = labels + random.normal(0, 0.1, (240, 3))
    adjusted = calibrate(predictions, speakers, 0.7)
    assert worsens_residuals(adjusted[:, None], predictions[:, None], labels, Groups(speakers))
