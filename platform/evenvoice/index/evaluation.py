"""How well an index finds the speakers of labelled queries."""

import logging
from collections.abc import Iterator

import numpy as np

from evenvoice.errors import UserError
from evenvoice.index.clips import Clips, group
from evenvoice.index.names import Names
from evenvoice.index.search import Mode, Searcher
from evenvoice.metrics.ranking import average_precision
from evenvoice.metrics.retrieval import top_k_credit
from evenvoice.threads import one_thread_if_small

_RANKED = 32
"""Hits fetched for each query. A tie that runs past them is cut short."""
_SCORES_A_BLOCK = 1 << 26

log = logging.getLogger(__name__)


def identification(index: Searcher, queries: Clips, mode: Mode, effort: float) -> dict[str, float]:
    """Top-k accuracy over all queries, and the share that gets any answer."""
    own_rows = index.contents.gallery.rows_of(Names.of(_speakers(queries)))
    if absent := (own_rows < 0).sum():
        log.warning("%d of %d queries are by no enrolled speaker, and count as misses.", absent, len(queries))
    rows, scores = index.search_means(queries.unit_vectors(), _RANKED, mode, effort)
    right = (rows == own_rows[:, None]) & (rows >= 0)
    credit = top_k_credit(np.nan_to_num(scores, nan=-np.inf), right.argmax(axis=1), (1, 3, 5))
    top1, top3, top5 = (credit * right.any(axis=1, keepdims=True)).mean(axis=0).tolist()
    return {"top1": top1, "top3": top3, "top5": top5, "answered": float((rows[:, 0] >= 0).mean())}


def pool_retrieval(index: Searcher, enrolment: Clips, truth: Clips, may_be_partial: bool) -> dict[str, float]:
    """Mean average precision of ranking the whole pool for each enrolled speaker who has clips in it."""
    _speakers(enrolment)
    speakers = group(enrolment, by_speaker=True)
    rows, owners = index.contents.gallery.rows_of(Names.of(truth.ids)), np.full(len(index), -1)
    owners[rows[rows >= 0]] = Names.of(_speakers(truth)).places_in(speakers.names)[rows >= 0]
    sought = np.unique(owners[owners >= 0])
    # Two files may number their clips alike, so some shared ids do not show that these are the pool's labels.
    if not may_be_partial and (unlabelled := len(index) - len(np.unique(rows[rows >= 0]))):
        raise UserError(
            f"{truth.source} lacks {unlabelled} of the pool's {len(index)} clips. Give their speakers with "
            f"--truth, by the pool's own ids, such as {index.names(np.zeros(1, int)).item()!r}."
        )
    if not len(sought):
        raise UserError(
            f"By {truth.source}, no speaker of {enrolment.source} has a clip in the pool. "
            f"Give --truth with the pool's own ids, such as {index.names(np.zeros(1, int)).item()!r}."
        )
    precisions = []
    with one_thread_if_small(len(index)):
        for speaker, scores in zip(sought, _all_scores(index, speakers.means()[sought]), strict=True):
            relevant = owners == speaker
            # What ranks below the last relevant clip changes nothing.
            ranked = scores >= scores[relevant].min()
            precisions.append(average_precision(scores[ranked], relevant[ranked]))
    return {"mean_average_precision": float(np.mean(precisions)), "speakers": len(precisions)}


def _all_scores(index: Searcher, means: np.ndarray) -> Iterator[np.ndarray]:
    """Each query's score with every entry. A scan would sort them too, at many times the cost."""
    gallery, queries_a_block = index.contents.gallery, max(1, _SCORES_A_BLOCK // len(index))
    for first in range(0, len(means), queries_a_block):
        queries = gallery.whitener.queries(means[first : first + queries_a_block])
        scores, done = np.empty((len(queries), len(index)), np.float32), 0
        for entries in gallery.scored_vectors():
            scores[:, done : done + len(entries)] = queries @ entries.T
            done += len(entries)
        yield from scores


def _speakers(clips: Clips) -> np.ndarray:
    if (clips.speakers == b"").all():
        raise UserError(f"{clips.source} names no speakers, and scoring needs them.")
    return clips.speakers
