"""How well a corpus's raters agree, which limits how well any model can match their labels.

Each function takes ratings as arrays with an entry a rating. Clips and raters are numbered from 0.
"""

import numpy as np

_FITTING_ROUNDS = 30


def reliability(clips: np.ndarray, raters: np.ndarray, ratings: np.ndarray) -> float:
    """The share of the variance in the clips' mean ratings that is not their raters' noise, from 0 to 1.

    If every rater rates every clip, this is ICC(3,k) of Shrout and Fleiss (1979), or Cronbach's alpha.
    As the raters vary more from clip to clip, their offsets become noise too, and it nears ICC(1,k).
    Its square root is the highest CCC that a model can expect. NaN if no clip has two ratings.
    """
    clips, raters = (np.unique(codes, return_inverse=True)[1] for codes in (clips, raters))
    counts, labels = np.bincount(clips), _means(clips, ratings)
    freedom = len(ratings) - len(counts)
    if not freedom or not np.ptp(labels):
        return float("nan")
    deviations = ratings - labels[clips]
    within = (deviations**2).sum() / freedom
    noise = within * np.mean(1 / counts)
    if (left := freedom - raters.max()) > 0:
        # What the raters' offsets add to all labels alike is no noise.
        offset_variance = within - (_without_offsets(deviations, clips, raters) ** 2).sum() / left
        weights = np.bincount(raters, 1 / counts[clips]) / len(counts)
        noise -= offset_variance * (weights**2).sum()
    return float(np.clip(1 - noise / labels.var(ddof=1), 0, 1))


def kappa(votes: np.ndarray) -> float:
    """Fleiss's κ from the counts of votes, as clips × classes: 0 for chance, and 1 if all raters agree.

    Clips may differ in their number of votes. NaN if none has two.
    """
    votes = votes[votes.sum(1) > 1]
    totals = votes.sum(1)
    if np.count_nonzero(votes.sum(0)) < 2:
        return float("nan")
    agreeing = np.mean((votes * (votes - 1)).sum(1) / (totals * (totals - 1)))
    by_chance = ((votes / totals[:, None]).mean(0) ** 2).sum()
    return float((agreeing - by_chance) / (1 - by_chance))


def _without_offsets(deviations: np.ndarray, clips: np.ndarray, raters: np.ndarray) -> np.ndarray:
    """The residuals of a least-squares fit with an offset for each rater and for each clip."""
    for _ in range(_FITTING_ROUNDS):
        for codes in raters, clips:
            deviations = deviations - _means(codes, deviations)[codes]
    return deviations


def _means(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(codes, values) / np.bincount(codes)
