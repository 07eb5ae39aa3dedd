"""Changes to finished predictions, as clips × targets. They use no labels and no speaker ids."""

import numpy as np

from evenvoice.metrics.discrimination import Groups
from evenvoice.metrics.resampling import interval, resampled_discrimination, resamples

# A cluster with this many clips beside one has half of its offset trusted. The rest is sampling noise.
_HALF_TRUST_CLIPS = 16
# Few speakers give an interval so wide that it would pass any share.
_WORST_UNPROVEN = 1.1


def shrink(predictions: np.ndarray, centre: np.ndarray, scale: float) -> np.ndarray:
    return centre + scale * (predictions - centre)


def calibrate(predictions: np.ndarray, clusters: np.ndarray, share: float) -> np.ndarray:
    """Remove `share` of each cluster's offset from the mean of all clips, and less for a small cluster.

    A cluster of one clip is unchanged, and so is everything if there is only one cluster.
    """
    groups = Groups(np.unique(clusters, return_inverse=True)[1])
    if len(groups) < 2:
        return predictions
    trust = (groups.sizes - 1) / (groups.sizes - 1 + _HALF_TRUST_CLIPS)
    offsets = trust[:, None] * (groups.means(predictions) - predictions.mean(0, dtype=np.float64))
    return (predictions - share * offsets[groups.codes]).clip(-1, 1).astype(predictions.dtype)


def calibrate_apart(
    predictions: np.ndarray, clusters: np.ndarray, sets: np.ndarray, share: float
) -> np.ndarray:
    adjusted = predictions.copy()
    for name in np.unique(sets):
        own = sets == name
        adjusted[own] = calibrate(predictions[own], clusters[own], share)
    return adjusted


def worsens_residuals(
    adjusted: np.ndarray, original: np.ndarray, labels: np.ndarray, speakers: Groups
) -> bool:
    """Whether the errors differ more between speakers than before, which erasing real differences does.

    They do if a paired 95% interval over speakers says so, or if they are over 10% worse.
    Predictions are clips × seeds × targets.
    """
    counts = resamples(len(speakers))
    errors, by_target = np.stack([adjusted, original], axis=1) - labels[:, None, None], []
    for target, known in enumerate(~np.isnan(labels.T)):
        drawn = counts[:, speakers.means(known) > 0]
        by_target.append(resampled_discrimination(errors[..., target], speakers.among(known), drawn))
    draws = np.mean(by_target, axis=(0, 3))
    after, before = draws[np.isfinite(draws).all(axis=1)].T
    return bool(interval(after - before)[0] > 0 or after.mean() > _WORST_UNPROVEN * before.mean())
