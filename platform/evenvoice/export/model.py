"""An exported file, loaded: it predicts as its bundle does, with ONNX Runtime in the place of torch."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

from evenvoice.bundles.embedder import Embedder
from evenvoice.bundles.emotion import EmotionModel
from evenvoice.bundles.features import Workers, clips_to_read
from evenvoice.bundles.lengths import join_parts
from evenvoice.bundles.windows import in_parts
from evenvoice.corpora.audio import BadClip
from evenvoice.errors import UserError
from evenvoice.export.metadata import INPUT, as_predictions, description_in
from evenvoice.extraction.shards import Clip, Shard
from evenvoice.progress import progress_if_slow
from evenvoice.store.embeddings import Embeddings

_CLIPS_A_READ = 32


class ExportedModel(EmotionModel):
    """The file stands in for the weights, the encoder and the store, so it needs none of a bundle's."""

    def __init__(self, path: Path, embedder: Embedder | None = None) -> None:
        try:
            self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no other base.
            raise UserError(f"Cannot load {path}: {error}\nGive a file from `evenvoice export`.") from error
        self.bundle = description_in(self._session.get_modelmeta().custom_metadata_map, path)
        self.targets, self.embedder = self.bundle.described_targets, embedder or Embedder()

    def of_wave(self, wave: np.ndarray) -> np.ndarray:
        """The file's own result for mono samples at 16 kHz: each output, on its target's own scale."""
        return self._session.run(None, {INPUT: wave[None]})[0][0]

    def _rate(
        self, rows: pd.DataFrame, calibrate: str | None, given: Embeddings | None, elsewhere: Workers | None
    ) -> tuple[np.ndarray, np.ndarray, None]:
        if calibrate != "none" and (calibrate or given is not None):
            raise UserError("An exported model has no calibration. To calibrate, give the model's folder.")
        assert self.bundle.lengths
        # The file could cut a long row itself, but only with all of its samples in memory.
        parts = in_parts(rows, self.bundle.lengths)
        problems, outputs = parts["_problem"].to_numpy(object, copy=True), []
        readable = np.flatnonzero(problems == "")
        clips = Clip.of_rows(clips_to_read(parts, readable))
        with progress_if_slow("Rating clips", len(clips)) as show:
            for first in range(0, len(clips), _CLIPS_A_READ):
                waves = Shard(clips[first : first + _CLIPS_A_READ], frozenset()).read()
                for place, wave in zip(readable[first:], waves, strict=False):
                    if isinstance(wave, BadClip):
                        problems[place] = str(wave)
                    else:
                        outputs.append(self.of_wave(wave))
                show(first + len(waves))
        nothing = np.empty((0, len(self.targets.outputs)))
        found = {"predictions": as_predictions(np.vstack([nothing, *outputs]), self.targets)}
        problems, found = join_parts(parts, problems, found)
        return problems, found.get("predictions", nothing), None
