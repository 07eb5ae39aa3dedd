"""What every loaded emotion bundle does with its head's outputs: adjust them, and lay them out as a table."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evenvoice import register
from evenvoice.bundles import calibration
from evenvoice.bundles.format import EmotionBundle, read_weights
from evenvoice.corpora.labels import DEFAULT_TARGETS, unit_labels
from evenvoice.corpora.manifest import CHANNEL
from evenvoice.corpora.scales import RATING_SCALE_COLUMN, SCALE_COLUMN, scale_column
from evenvoice.corpora.targets import Target
from evenvoice.emotion.calibration import calibrate, voice_codes
from evenvoice.emotion.data import calibration_sets
from evenvoice.emotion.shrinking import shrink
from evenvoice.errors import UserError
from evenvoice.store.embeddings import Embeddings


class Rater:
    def __init__(self, folder: Path, bundle: EmotionBundle, may_use_gpu: bool) -> None:
        self.folder, self.bundle, self.targets = folder, bundle, bundle.described_targets
        self._may_use_gpu, self._arrays = may_use_gpu, read_weights(folder, bundle)
        names = self._arrays.keys() & {calibration.MEAN, calibration.AXES}
        self._axes = {name: self._arrays.pop(name) for name in names}
        self._voices = bundle.calibration.embeddings if bundle.calibration else None
        if bundle.head not in register.head:
            raise UserError(
                f"{bundle.name} has the head {bundle.head!r}, which comes from a plug-in. A model runs "
                "no code by itself: add plugins=FILE, with the file that registers this head."
            )
        self._head = register.head[bundle.head]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.bundle.name}: {self.targets.about}>"

    def _adjusted(
        self, predictions: np.ndarray, rows: pd.DataFrame, way: str, voices: np.ndarray | Embeddings | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows' predictions after any shrinking or calibration, and any pseudo-speakers."""
        bundle, clusters = self.bundle, None
        if shrinking := bundle.shrinking:
            predictions = shrink(predictions, np.array(shrinking.centre, np.float32), shrinking.scale)
        if not bundle.calibration or way == "none":
            return predictions, None
        if way == "clusters":
            assert voices is not None
            # The sweep's axes are only for embeddings from the sweep's source.
            axes = self._axes if (self._voices == "given") == isinstance(voices, Embeddings) else {}
            clusters = calibration.clusters(rows, voices, bundle.calibration.clustering, axes)
        groups = voice_codes(rows["speaker"]) if clusters is None else clusters
        calibrated = calibrate(predictions, groups, calibration_sets(rows), bundle.calibration.removal)
        return self.targets.with_probabilities(calibrated), clusters

    def _columns(self, predictions: np.ndarray, is_rated: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
        """Each target's columns, from the rated rows' predictions. The rows between those are empty."""
        everything = np.full((len(is_rated), len(self.targets.outputs)), np.nan)
        everything[is_rated] = predictions
        return {target.name: target.columns(everything[:, at]) for target, at in self.targets.places.items()}

    def _flat_columns(self, predictions: np.ndarray, is_rated: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: one for own in self._columns(predictions, is_rated).values() for name, one in own.items()
        }

    def _table(
        self, rows: pd.DataFrame, predictions: np.ndarray, is_rated: np.ndarray, clusters: np.ndarray | None
    ) -> pd.DataFrame:
        """The rows with their predictions, and with their labels on the model's scales, which come last."""
        rows, predicted, added = (
            rows.reset_index(drop=True),
            self._columns(predictions, is_rated),
            dict[str, Any](),
        )
        stated = {scale_column(target.name): target.stated_scale for target in self.targets}
        labelled, replaced, scales = list(self.targets), list(stated), self.targets.scales
        if scales.keys() <= set(DEFAULT_TARGETS) and len(set(scales.values())) == 1:
            (shared,) = set(scales.values())
            # One column states the scale of all the default targets, also of those that the model lacks.
            others = [
                name for name in DEFAULT_TARGETS if name not in predicted and scale_column(name) not in rows
            ]
            labelled += [Target(name, shared) for name in others]
            stated = {RATING_SCALE_COLUMN: str(shared)} | {
                scale_column(target.name): target.stated_scale for target in self.targets.categories
            }
            replaced += [SCALE_COLUMN, RATING_SCALE_COLUMN]
        for target in labelled:
            if target.name in rows:
                added[target.name] = _on_scale_of(target, rows)
            added |= predicted.get(target.name, {})
        if CHANNEL in rows:
            rows = rows.astype({CHANNEL: "Int64"})
        if clusters is not None:
            rows["cluster"] = (
                clusters if is_rated.all() else pd.Series(clusters, rows.index[is_rated], "Int64")
            )
        own = [*added, *replaced, "_end", "_seconds", "_clip", "_problem"]
        return rows.drop(columns=own, errors="ignore").assign(**added, **stated)


def _on_scale_of(target: Target, rows: pd.DataFrame) -> pd.Series:
    if target.classes or rows[target.name].dtype.kind != "f":
        return rows[target.name]
    return target.on_own_scale(unit_labels(rows, target.name, target.scale))
