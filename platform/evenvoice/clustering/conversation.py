"""The speakers of one recording, from an embedding for each short piece of its speech.

The graph of `graph.py` needs tens of clips a voice, and a guest may say three sentences. So this starts from
too many clusters, and joins two at a time. After each join every piece chooses its cluster again, and leans
to that of its neighbours in time.
"""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, ward
from scipy.special import softmax

from evenvoice.clustering.repeats import first_occurrences
from evenvoice.clustering.voices import TELLING_SCATTER
from evenvoice.store.vectors import unit_embeddings, unit_rows
from evenvoice.threads import one_thread_if_small

MOST_SPEAKERS = 40
"""Unless their number is given."""
SAME_VOICE_DISTANCE = 0.13
"""One less the cosine of two clusters' means, once the noise in those is allowed for."""
SMALL_CLUSTER_DOUBT = 0.1
"""A few pieces may share their words or their mood, so small clusters must lie further apart."""
STAYING, STAYING_SECONDS = 0.1, 1.0
"""What a neighbour in the same cluster adds to a piece's cosine, and the pause over which that fades."""
PIECES_A_CLUSTER, CHOICES, SHARPNESS, CENTRING = 4, 3, 20, 0.7
_SAMPLED_PIECES, _TELLING_SECONDS, _FEWEST_DISTINCT = 2000, 0.6, 20
_TINY = 1e-6


def find_speakers(embeddings: np.ndarray, spans: np.ndarray, count: int | None = None) -> np.ndarray:
    """Each piece's speaker, numbered from 0 in the order in which they first speak.

    `spans` has each piece's start and end in seconds, in the order of time.
    """
    clips = unit_embeddings(embeddings)
    with one_thread_if_small(len(clips)):
        # A phrase that recurs, as in an announcement or a script, would pass for a voice of its own.
        distinct, places = np.unique(first_occurrences(clips), return_inverse=True)
        # So few would not show how much a voice varies, which the count of speakers depends on.
        if len(distinct) < max(count or 1, _FEWEST_DISTINCT):
            distinct = places = np.arange(len(clips))
        labels = _clusters(clips[distinct], spans[distinct], count)[places]
    return np.unique(np.unique(labels, return_index=True)[1][labels], return_inverse=True)[1]


def _clusters(clips: np.ndarray, spans: np.ndarray, count: int | None) -> np.ndarray:
    seconds = spans[:, 1] - spans[:, 0]
    weights = seconds / seconds.mean()
    staying = STAYING * np.exp((spans[:-1, 1] - spans[1:, 0]) / STAYING_SECONDS)[:, None]
    # Less their full mean, two speakers would be opposites, and one speaker's moods would be too.
    points = unit_rows(clips - CENTRING * np.average(clips, axis=0, weights=weights))
    labels = _too_many_clusters(points, seconds, count or 1)
    while True:
        labels = _chosen_again(points, weights, staying, labels, count or 1)
        if labels.max() < (count or 1) or not (pair := _next_pair(clips, weights, labels, bool(count))):
            return labels
        labels[labels == pair[0]] = pair[1]


def _too_many_clusters(points: np.ndarray, seconds: np.ndarray, fewest: int) -> np.ndarray:
    telling = points[seconds > _TELLING_SECONDS]
    sample = telling if len(telling) > fewest else points
    sample = sample[:: -(-len(sample) // _SAMPLED_PIECES)]
    if len(sample) == 1:
        return np.zeros(len(points), int)
    count = min(max(min(len(sample) // PIECES_A_CLUSTER, MOST_SPEAKERS), 2 * fewest), len(sample))
    members = np.eye(count)[cut_tree(ward(sample), count).ravel()]
    return (points @ unit_rows(members.T @ sample).T).argmax(axis=1)


def _chosen_again(
    points: np.ndarray, weights: np.ndarray, staying: np.ndarray, labels: np.ndarray, fewest: int
) -> np.ndarray:
    """A piece is compared with its own cluster as that would be without it, so that small ones can empty."""
    shares = (labels[:, None] == np.unique(labels)).astype(np.float32)
    for _ in range(CHOICES):
        own = shares * weights[:, None].astype(np.float32)
        sums = own.T @ points
        products = points @ sums.T
        squares = np.square(sums).sum(axis=1) - 2 * own * products + np.square(own)
        scores = weights[:, None] * (products - own) / np.sqrt(squares.clip(_TINY))
        scores[1:] += staying * shares[:-1]
        scores[:-1] += staying * shares[1:]
        if len(kept := np.unique(scores.argmax(axis=1))) < fewest:
            break
        shares = softmax(SHARPNESS * scores[:, kept], axis=1).astype(np.float32)
    return shares.argmax(axis=1)


def _next_pair(
    clips: np.ndarray, weights: np.ndarray, labels: np.ndarray, must_join: bool
) -> tuple[int, ...] | None:
    """The two clusters to join next, or None if no two are the same voice."""
    members = np.eye(labels.max() + 1)[labels] * weights[:, None]
    totals = members.sum(axis=0)
    means = members.T @ clips / totals[:, None]
    # The share of one piece's scatter that is left in a cluster's mean.
    noise = np.square(members).sum(axis=0) / np.square(totals)
    scatter = weights @ np.square(clips - means[labels]).sum(axis=1) / max(totals @ (1 - noise), _TINY)
    products = means @ means.T
    squares, both = products.diagonal(), noise[:, None] + noise
    lengths = np.sqrt((squares - scatter * noise).clip(_TINY))
    distances = 1 - products / np.outer(lengths, lengths)
    # An encoder with little scatter puts all voices in a narrow cone, where every distance is smaller.
    limits = (SAME_VOICE_DISTANCE + SMALL_CLUSTER_DOUBT * both) * min(scatter / TELLING_SCATTER, 1)
    may_join = ((distances <= limits + _TINY) | must_join) & ~np.eye(len(means), dtype=bool)
    costs = np.where(may_join, (squares[:, None] + squares - 2 * products) / np.sqrt(both), np.inf)
    return divmod(int(costs.argmin()), len(means)) if may_join.any() else None
