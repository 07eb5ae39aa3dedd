"""Group clips by voice, without their speaker ids."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from evenvoice.settings import Settings
from evenvoice.store.embeddings import Embeddings


class ClusterSettings(Settings):
    method: Literal["hdbscan"] = "hdbscan"
    variance: Annotated[float, Field(gt=0, le=1)] = 0.8
    """`hdbscan`: the share of the training variance that PCA keeps."""
    min_cluster_size: Annotated[int, Field(ge=2)] = 32
    """`hdbscan`: the fewest clips in a cluster."""
    min_samples: PositiveInt = 4
    """`hdbscan`: which neighbour sets a clip's core distance. scikit-learn counts one more."""


@dataclass(frozen=True, eq=False)
class PseudoSpeakers:
    labels: np.ndarray
    """Each row's cluster, from 0. No two splits share one."""
    reassigned: np.ndarray
    """Whether the row joined its cluster afterwards, by the nearest centroid."""


def find_pseudo_speakers(embeddings: Embeddings, settings: ClusterSettings) -> PseudoSpeakers:
    """Cluster each split apart. Neither the speaker ids nor the rows' order affect the result."""
    # Importing these takes seconds, which reading the settings should not cost.
    from evenvoice.clustering import paper

    labels = np.zeros(len(embeddings), dtype=np.int64)
    reassigned = np.zeros(len(embeddings), dtype=bool)
    if not len(embeddings):
        return PseudoSpeakers(labels, reassigned)
    splits = rows_by_split(embeddings)
    fitting_rows = splits.get("train", np.argsort(embeddings.ids))
    project = paper.fit_projection(embeddings.vectors[fitting_rows], settings.variance)
    clusters = 0
    for rows in splits.values():
        found, reassigned[rows] = paper.cluster(
            project(embeddings.vectors[rows]), settings.min_cluster_size, settings.min_samples
        )
        names, numbers = np.unique(found, return_inverse=True)
        labels[rows] = clusters + numbers
        clusters += len(names)
    return PseudoSpeakers(labels, reassigned)


def rows_by_split(embeddings: Embeddings) -> dict[str, np.ndarray]:
    """Each split's rows in the order of their ids. Clips without a split are under empty text."""
    order = np.argsort(embeddings.ids)
    if embeddings.splits is None:
        return {"": order}
    splits = embeddings.splits[order]
    present = np.unique(splits).tolist()
    usual = [name for name in ("train", "valid", "test") if name in present]
    return {name: order[splits == name] for name in dict.fromkeys(usual + present)}
