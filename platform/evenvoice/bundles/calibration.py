"""A sweep's `calibrated` variant, on new clips."""

import numpy as np
import pandas as pd

from evenvoice.bundles.format import EmotionBundle
from evenvoice.clustering.pseudo_speakers import ClusterSettings, find_pseudo_speakers, rows_by_split
from evenvoice.emotion.data import calibration_sets
from evenvoice.errors import UserError
from evenvoice.store.embeddings import Embeddings

WAYS = ("clusters", "speakers", "none")
MEAN, AXES = "clustering.mean", "clustering.axes"


def chosen_way(bundle: EmotionBundle, asked: str | None, rows: pd.DataFrame, given: Embeddings | None) -> str:
    """One of `WAYS`. Whatever would stop the calibration is refused here, before the long work."""
    own = bundle.calibration.way if bundle.calibration and bundle.calibration.by_default else "none"
    way = asked or (own if given is None else "clusters")
    if way not in WAYS:
        raise UserError(f"There is no calibration by {way!r}. Choose from: {', '.join(WAYS)}.")
    if way != "none" and not bundle.calibration:
        raise UserError(
            f"No calibration was validated for {bundle.name}. "
            "Use the `baseline` or `calibrated` model of a sweep that has the `calibrated` variant."
        )
    if way == "speakers" and "speaker" not in rows:
        raise UserError(
            "No clip has a speaker. Give a manifest with that column, or calibrate by `clusters` or `none`."
        )
    if (
        way == "clusters"
        and given is not None
        and len(unknown := rows["_clip"][~rows["_clip"].isin(given.ids)])
    ):
        raise UserError(
            f"The speaker embeddings lack {unknown.nunique()} of the clips, such as {unknown.iloc[0]!r}. "
            "Use the same ids in both."
        )
    return way


def training_axes(vectors: np.ndarray, settings: ClusterSettings) -> dict[str, np.ndarray]:
    """The projection that the paper's clustering fits to a sweep's training clips, as a bundle's arrays."""
    from evenvoice.clustering.paper import fit_projection

    mean = vectors.mean(axis=0, dtype=np.float64)
    return {MEAN: mean, AXES: fit_projection(vectors, settings.variance)(mean + np.eye(len(mean)))}


def clusters(
    rows: pd.DataFrame,
    voices: np.ndarray | Embeddings,
    settings: ClusterSettings,
    axes: dict[str, np.ndarray],
) -> np.ndarray:
    """Each row's pseudo-speaker, from a vector a row or from given embeddings of the rows' whole clips.

    Without `axes` that fit the vectors, the paper's clustering fits its own.
    """
    if isinstance(voices, Embeddings):
        clips = rows.drop_duplicates("_clip")
        vectors = voices.vectors[pd.Index(voices.ids).get_indexer(clips["_clip"])]
        labels = clusters(clips.assign(id=clips["_clip"]), vectors, settings, axes)
        return labels[pd.Index(clips["_clip"]).get_indexer(rows["_clip"])]
    embeddings = Embeddings(rows["id"].to_numpy(), voices, None, calibration_sets(rows))
    if not axes or len(axes[MEAN]) != voices.shape[1]:
        return find_pseudo_speakers(embeddings, settings).labels
    from evenvoice.clustering.paper import cluster

    points, labels = ((voices - axes[MEAN]) @ axes[AXES]).astype(np.float32), np.full(len(rows), -1)
    for own in rows_by_split(embeddings).values():
        found, _ = cluster(points[own], settings.min_cluster_size, settings.min_samples)
        labels[own] = labels.max() + 1 + found
    return labels
