"""A speaker embedding for each clip, for `embed` and for the index."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from evenvoice.bundles.embedder import Embedder
from evenvoice.bundles.features import Workers
from evenvoice.bundles.turns import Cutter, Cutting
from evenvoice.bundles.windows import whole_clips
from evenvoice.dataset.corpus import with_vectors
from evenvoice.encoders.lookup import Encoder
from evenvoice.errors import UserError
from evenvoice.store.embeddings import Embeddings

MOST_BAD_SHARE = 0.05

log = logging.getLogger(__name__)


def embed_rows(
    rows: pd.DataFrame, embedder: Embedder, elsewhere: Workers | None = None
) -> tuple[np.ndarray, Embeddings | None]:
    """For rows from `in_windows`: each one's problem or "", and the usable ones' embeddings, if any."""
    problems, vectors = embedder.embed(rows, embedder.encoder(), elsewhere)
    return problems, with_vectors(rows[problems == ""], vectors) if len(vectors) else None


def embed_nearly_all(
    clips: pd.DataFrame, encoder: Encoder, encoding: str | None = None, **cutting: Any
) -> Embeddings:
    """A clip that cannot be used is logged and left out, unless more than one and 5% are such."""
    embedder = Embedder(named=encoder)
    cutter, rows = Cutter(Cutting(**cutting), embedder, encoding), whole_clips(clips)
    # The files' headers show most faults, before the long work.
    _tolerated(rows, rows["_problem"].to_numpy())
    problems, embeddings = embed_rows(rows := cutter.rows(rows), embedder)
    for problem in _tolerated(rows, problems):
        log.warning("%s It is left out.", problem)
    assert embeddings
    if embeddings.speakers is not None:
        for speaker in sorted(set(rows["speaker"].dropna()) - set(embeddings.speakers)):
            log.warning("The speaker %r has no usable clip, and is left out.", speaker)
    return embeddings


def _tolerated(rows: pd.DataFrame, problems: np.ndarray) -> list[str]:
    bad = rows[["id", "path"]].assign(problem=problems)[problems != ""]
    told = [
        f"The clip {name!r} at {path} cannot be used: {problem}." for name, path, problem in bad.to_numpy()
    ]
    if len(told) == len(rows) == 1:
        raise UserError(told[0])
    if len(told) > max(1, MOST_BAD_SHARE * len(rows)):
        raise UserError(
            f"{told[0]} Such clips are too many: {len(told)} of {len(rows)}. Mend or remove them."
        )
    return told
