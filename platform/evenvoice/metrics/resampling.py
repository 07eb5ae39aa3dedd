"""What chance does to a score: bootstrap draws of whole groups, and permuted groups."""

import numpy as np

from evenvoice.metrics.discrimination import NO_GROUP, Groups, discrimination

_BLOCK_CELLS = 1 << 17  # Of a draws × groups block, so that it stays in the cache.
_NORMAL_FROM_CLIPS = 10
_PERMUTED_GROUPS = 2000


def resamples(groups: int, draws: int = 2000, seed: int = 0) -> np.ndarray:
    """How often each bootstrap draw takes each group: draws × groups, and each row sums to `groups`.

    Scoring two models on the same draws gives a paired interval for their difference.

    >>> resamples(groups=5, draws=3).sum(axis=1)
    array([5., 5., 5.])
    """
    random = np.random.default_rng(seed)
    counts = np.empty((draws, groups))
    for draw in counts:
        draw[:] = np.bincount(random.integers(groups, size=groups), minlength=groups)
    return counts


def resampled_discrimination(values: np.ndarray, groups: Groups, counts: np.ndarray) -> np.ndarray:
    """Discrimination in each draw of `counts`, where a group drawn twice is two groups.

    The result is draws × `values.shape[1:]`, and NaN with fewer than two groups.
    """
    shape = (len(counts), *values.shape[1:])
    if len(groups) < 2:
        return np.full(shape, np.nan)
    means = groups.means(values).reshape(len(groups), -1)
    with np.errstate(invalid="ignore"):
        centres = counts @ (groups.sizes[:, None] * means) / (counts @ groups.sizes)[:, None]
    distances = np.empty_like(centres)
    step = max(1, _BLOCK_CELLS // len(groups))
    for column, group_means in enumerate(np.ascontiguousarray(means.T)):
        for start in range(0, len(counts), step):
            block = slice(start, start + step)
            offsets = np.abs(group_means - centres[block, column, None])
            distances[block, column] = np.vecdot(offsets, counts[block])
    return (2 * distances / counts.sum(axis=1, keepdims=True)).reshape(shape)


def resampled_category_discrimination(
    values: np.ndarray, categories: Groups, speakers: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Discrimination between fixed categories, such as genders, in each draw of the speakers in them.

    `speakers` gives each clip's column of `counts`. A draw is scored on the categories that it holds, and
    is NaN with fewer than two. `values` is clips × models, and the result draws × models.
    """
    if len(categories) < 2:
        return np.full((len(counts), values.shape[1]), np.nan)
    grouped = categories.codes != NO_GROUP
    cells = speakers[grouped] * len(categories) + categories.codes[grouped]
    sizes, *sums = (
        counts @ np.bincount(cells, weights, counts.shape[1] * len(categories)).reshape(-1, len(categories))
        for weights in (None, *values[grouped].T)
    )
    held = np.count_nonzero(sizes, axis=1)
    with np.errstate(invalid="ignore"):
        offsets = np.divide(sums, sizes) - np.sum(sums, axis=2, keepdims=True) / sizes.sum(1, keepdims=True)
    return (2 * np.nansum(np.abs(offsets), axis=2) / np.where(held > 1, held, np.nan)).T


def interval(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the 95% percentile interval over the first axis; NaN where a sample is NaN.

    >>> [float(end) for end in interval(np.arange(201.0))]
    [5.0, 195.0]
    """
    low, high = np.percentile(samples, [2.5, 97.5], axis=0)
    return low, high


def permutation_floor(values: np.ndarray, groups: Groups) -> np.ndarray:
    """Mean discrimination when clips are dealt to the groups at random: what D shows with no group effect.

    A random group of n of the N clips has a near-normal mean, so it adds 2·√(2/π)·sd·√(1/n − 1/N) to the
    mean over groups. Where a group is too small for that, seeded permutations are averaged instead.

    >>> float(permutation_floor(np.tile([-1.0, 1.0], 100), Groups(np.arange(200) // 50)).round(3))
    0.196
    """
    if len(groups) < 2:
        return np.full(values.shape[1:], np.nan)
    grouped = groups.codes != NO_GROUP
    values = np.asarray(values[grouped], np.float64)
    if groups.sizes.min() >= _NORMAL_FROM_CLIPS:
        standard_errors = np.sqrt(1 / groups.sizes - 1 / len(values))
        return 2 * np.sqrt(2 / np.pi) * values.std(axis=0, ddof=1) * standard_errors.mean()
    random, dealt = np.random.default_rng(0), Groups(groups.codes[grouped])
    permutations = range(min(200, 2 + _PERMUTED_GROUPS // len(groups)))
    return np.mean([discrimination(values[random.permutation(len(values))], dealt) for _ in permutations], 0)


def residual_floor(errors: np.ndarray, groups: Groups) -> np.ndarray:
    """The discrimination of prediction − label that sampling noise alone gives, if no group has a bias.

    It is the `permutation_floor` of the errors less their own group's mean, so a bias does not raise it.
    It is NaN if no group has two clips.

    >>> errors, groups = np.tile([-1.0, 1.0], 100), Groups(np.arange(200) // 50)
    >>> [float(residual_floor(errors + bias, groups).round(3)) for bias in (0, groups.codes)]
    [0.197, 0.197]
    """
    clips = groups.sizes.sum()
    if len(groups) < 2 or clips == len(groups):
        return np.full(errors.shape[1:], np.nan)
    within = errors - groups.means(errors)[groups.codes]
    # Each group's mean took one degree of freedom from the errors.
    return permutation_floor(within, groups) * np.sqrt((clips - 1) / (clips - len(groups)))
