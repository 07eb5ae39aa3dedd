"""How the pseudo-speakers look, and how well they match the true speakers."""

import numpy as np
import pandas as pd
from sklearn.metrics.cluster import adjusted_rand_score, contingency_matrix

from evenvoice.clustering.pseudo_speakers import PseudoSpeakers, rows_by_split
from evenvoice.store.embeddings import Embeddings


def diagnose(embeddings: Embeddings, pseudo_speakers: PseudoSpeakers) -> pd.DataFrame:
    """A row a split. `reassigned` is a share of its clips.

    `purity` and `ari` count the clips with a known speaker. They are NaN in a split without any,
    and absent if no split has any.
    """
    table = []
    for split, rows in rows_by_split(embeddings).items():
        labels = pseudo_speakers.labels[rows]
        sizes = np.unique(labels, return_counts=True)[1]
        table.append(
            {
                "split": split or ("all" if len(rows) == len(embeddings) else "unknown"),
                "clips": len(rows),
                "clusters": len(sizes),
                "smallest": sizes.min(),
                "largest": sizes.max(),
                "reassigned": pseudo_speakers.reassigned[rows].mean(),
                **({} if embeddings.speakers is None else _agreement(embeddings.speakers[rows], labels)),
            }
        )
    return pd.DataFrame(table)


def _agreement(speakers: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    known = speakers != ""
    if not known.any():
        return {}
    counts = contingency_matrix(speakers[known], labels[known], sparse=True)
    return {
        "purity": counts.max(axis=0).sum() / known.sum(),
        "ari": adjusted_rand_score(speakers[known], labels[known]),
    }
