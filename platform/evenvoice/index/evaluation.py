"""How well an index finds the speakers of labelled queries."""

import numpy as np

from evenvoice.errors import UserError
from evenvoice.index.clips import Clips, group
from evenvoice.index.search import Mode, SpeakerIndex
from evenvoice.metrics.ranking import average_precision
from evenvoice.metrics.retrieval import top_k_credit

_RANKED = 32
"""Hits fetched for each query. A tie that runs past them is cut short."""


def identification(index: SpeakerIndex, queries: Clips, mode: Mode, effort: float) -> dict[str, float]:
    """Top-k accuracy over all queries, and the share that gets any answer."""
    rows, scores = index.search_means(queries.unit_vectors(), _RANKED, mode, effort)
    right = (index.contents.gallery.names[rows] == _speakers(queries)[:, None]) & (rows >= 0)
    credit = top_k_credit(np.nan_to_num(scores, nan=-np.inf), right.argmax(axis=1), (1, 3, 5))
    top1, top3, top5 = (credit * right.any(axis=1, keepdims=True)).mean(axis=0).tolist()
    return {"top1": top1, "top3": top3, "top5": top5, "answered": float((rows[:, 0] >= 0).mean())}


def pool_retrieval(index: SpeakerIndex, enrolment: Clips, truth: Clips) -> dict[str, float]:
    """Mean average precision of ranking the whole pool for each enrolled speaker who has clips in it."""
    _speakers(enrolment)
    speakers, precisions = group(enrolment, by_speaker=True), []
    for name, mean in zip(speakers.names, speakers.means(), strict=True):
        relevant = np.isin(index.contents.gallery.names, truth.ids[_speakers(truth) == name])
        if relevant.any():
            rows, scores = index.search_means(mean[None], len(index), "scan")
            precisions.append(average_precision(scores[0], relevant[rows[0]]))
    if not precisions:
        raise UserError(f"By {truth.source}, no speaker of {enrolment.source} has a clip in the pool.")
    return {"mean_average_precision": float(np.mean(precisions)), "speakers": len(precisions)}


def _speakers(clips: Clips) -> np.ndarray:
    if (clips.speakers == b"").all():
        raise UserError(f"{clips.source} names no speakers, and scoring needs them.")
    return clips.speakers
