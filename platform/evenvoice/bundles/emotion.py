"""An emotion bundle, loaded: from audio to ratings."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from evenvoice.bundles import calibration
from evenvoice.bundles.features import Extract, Extractor, first_rows, temporary_extraction
from evenvoice.bundles.format import EmotionBundle, read_weights
from evenvoice.bundles.pinning import at_place, require_revision
from evenvoice.bundles.sources import Audio, as_clips
from evenvoice.bundles.windows import in_windows, require_window
from evenvoice.corpora.manifest import TARGETS
from evenvoice.corpora.scales import SCALE_COLUMN
from evenvoice.emotion.adjustments import shrink
from evenvoice.encoders.checkpoints import Checkpoint, locate, speaker_library
from evenvoice.encoders.settings import FRAME_STATISTICS
from evenvoice.errors import UserError
from evenvoice.settings import Precision
from evenvoice.store.embeddings import Embeddings
from evenvoice.store.features import StoredFeatures

if TYPE_CHECKING:
    from evenvoice.bundles.network import Network


class Predictions(NamedTuple):
    table: pd.DataFrame
    skipped: pd.DataFrame
    """The `id`, `path` and `reason` of each clip or window that has no prediction."""


class EmotionModel:
    """The encoders are loaded by the first prediction that needs them, and are then kept."""

    def __init__(
        self,
        folder: Path,
        bundle: EmotionBundle,
        store: Path,
        frame_encoder: str | None = None,
        speaker_encoder: str | None = None,
        precision: Precision | None = None,
    ) -> None:
        self.folder, self.bundle, self._arrays = folder, bundle, read_weights(folder, bundle)
        names = self._arrays.keys() & {calibration.MEAN, calibration.AXES}
        self._axes = {name: self._arrays.pop(name) for name in names}
        frames = at_place(bundle.frame_encoder, frame_encoder)
        require_revision(frames, bundle.frame_encoder, "encoder.frames")
        self._voices = bundle.calibration.embeddings if bundle.calibration else None
        speaker = at_place(self._voices, speaker_encoder) if isinstance(self._voices, Checkpoint) else None
        if self._voices == "given" and speaker_encoder:
            speaker_library(speaker := locate(speaker_encoder))
        layers = () if bundle.head == "pooled" else bundle.layers
        self._extraction = temporary_extraction(store, precision or bundle.precision, frames, layers, speaker)
        self._extractor = Extractor(self._extraction)

    def predict(
        self,
        audio: Audio | Sequence[Audio],
        sample_rate: int | None = None,
        *,
        window: float | None = None,
        calibrate: str | None = None,
        ids: Sequence[str] | None = None,
        speakers: Sequence[str | None] | None = None,
    ) -> pd.DataFrame:
        """`id`, `start`, `end` and the ratings for paths, files' bytes or arrays of samples, in their order.

        Raises UserError for a clip that cannot be used.
        """
        require_window(window)
        is_one = isinstance(audio, Audio) or not isinstance(audio, Sequence)
        with as_clips([audio] if is_one else audio, sample_rate) as clips:  # type: ignore[arg-type,list-item]
            if clips.empty or any(len(given) != len(clips) for given in (ids, speakers) if given is not None):
                raise UserError("Give at least one clip. Any ids and speakers must be one for each clip.")
            names = np.array([str(name) for name in (clips["id"] if ids is None else ids)], object)
            # A path may be given twice, so until the end a clip goes by its position.
            clips["id"] = clips.index.astype(str)
            if speakers is not None:
                clips["speaker"] = list(speakers)
            table, skipped = self.rate(in_windows(clips, window), calibrate)
        found = (table if skipped.empty else skipped)["id"].str.partition("@")
        named = names[found[0].astype(int)] + found[1] + found[2]
        if len(skipped):
            raise UserError(f"Clip {named.iloc[0]} cannot be used: {skipped['reason'].iloc[0]}.")
        return table.assign(id=named)[
            ["id", "start", "end", *(f"{name}_pred" for name in self.bundle.targets)]
        ]

    def rate(
        self,
        rows: pd.DataFrame,
        calibrate: str | None = None,
        embeddings: Embeddings | None = None,
        elsewhere: Extract | None = None,
    ) -> Predictions:
        """Rows from `in_windows`, with their predictions. Those and any labels are on the model's scale."""
        bundle = self.bundle
        way = calibration.chosen_way(bundle, calibrate, rows.assign(id=rows["_clip"]), embeddings)
        embeds = way == "clusters" and embeddings is None
        with_speakers = embeds and self._voices != FRAME_STATISTICS and self._has_speaker_encoder
        problems, found = self._extractor.run(rows, partial(self._read, embeds), elsewhere, with_speakers)
        skipped = rows[["id", "path"]].assign(reason=problems)[problems != ""]
        rows = rows[problems == ""].reset_index(drop=True)
        if rows.empty:
            return Predictions(rows, skipped)
        predictions = found["predictions"]
        if bundle.shrinking:
            centre = np.array(bundle.shrinking.centre, np.float32)
            predictions = shrink(predictions, centre, bundle.shrinking.scale)
        if bundle.calibration and way != "none":
            if way == "speakers":
                groups = calibration.speakers(rows)
            else:
                # The sweep's axes are only for embeddings from the sweep's source.
                axes = self._axes if (self._voices == "given") != embeds else {}
                voices = found["voices"] if embeddings is None else embeddings
                rows["cluster"] = groups = calibration.clusters(
                    rows, voices, bundle.calibration.clustering, axes
                )
            predictions = calibration.calibrated(predictions, rows, groups, bundle.calibration.share)
        return Predictions(self._table(rows, predictions), skipped)

    def _read(self, with_voices: bool, keys: list[str]) -> dict[str, np.ndarray]:
        extraction = self._extraction
        assert extraction.statistics
        stored = StoredFeatures(keys=keys, statistics=extraction.statistics, frames=extraction.frames)
        found = {"predictions": self._network(stored.read(self.bundle.layers, self.bundle.head == "pooled"))}
        if with_voices:
            found["voices"] = first_rows(extraction.embeddings or extraction.statistics, keys)
        return found

    def _table(self, rows: pd.DataFrame, predictions: np.ndarray) -> pd.DataFrame:
        scale, targets = self.bundle.label_scale, self.bundle.targets
        ratings = dict(zip(targets, scale.to_ratings(predictions.astype(float)).T, strict=True))
        scored = {}
        for target in dict.fromkeys([*targets, *TARGETS]):
            if target in rows:
                # Rounding gives back a rating of 3 as it was written, not as 2.9999999999999996.
                scored[target] = scale.to_ratings(rows[target]).round(12)
            if target in ratings:
                scored[f"{target}_pred"] = ratings[target]
        own = [*scored, SCALE_COLUMN, "_end", "_seconds", "_clip", "_problem"]
        return rows.drop(columns=own, errors="ignore").assign(**scored, **{SCALE_COLUMN: str(scale)})

    @cached_property
    def _has_speaker_encoder(self) -> bool:
        """Only calibration needs that encoder, so only calibration is refused without it."""
        if not (speaker := self._extraction.speaker_encoder):
            raise UserError(
                f"The sweep of {self.bundle.name} had its speaker embeddings from a file. To calibrate, set "
                "data.speaker_embeddings=FILE or encoder.speaker=NAME, or calibrate by `speakers` or `none`."
            )
        if isinstance(self._voices, Checkpoint):
            require_revision(speaker, self._voices, "encoder.speaker")
        return True

    @cached_property
    def _network(self) -> "Network":
        # Importing torch takes seconds, which a mistake in the arguments should not wait for.
        from evenvoice.bundles.network import Network

        assert self._extraction.shape
        return Network(self.folder, self.bundle, self._arrays, self._extraction.shape)
