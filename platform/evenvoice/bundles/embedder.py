"""Speaker embeddings for rows of audio."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.bundles.features import Extractor, Workers, temporary_extraction, voices_of
from evenvoice.bundles.windows import with_margins
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.encoders.lookup import Encoder, find_encoder
from evenvoice.encoders.settings import EncoderSettings
from evenvoice.errors import UserError
from evenvoice.settings import EncoderPrecision


class Embedder:
    """Looks for an encoder only when it needs one, and keeps those that it has loaded."""

    def __init__(
        self,
        store: Path | None = None,
        precision: EncoderPrecision | None = None,
        named: str | Encoder | None = None,
        of_model: object = None,
    ) -> None:
        """`named` is the user's choice of encoder, and `of_model` a bundle's source of embeddings."""
        self.named, self._precision = named, precision or "auto"
        self._store = store or Path(tempfile.gettempdir())
        self._of_model = of_model if isinstance(of_model, Checkpoint) else None
        self._extractors: dict[Encoder, Extractor] = {}

    def encoder(self, of_index: Encoder | None = None) -> Encoder:
        """The user's, or else an index's, the model's or the default one."""
        if isinstance(self.named, str):
            self.named = find_encoder(self.named, "speaker")
        if chosen := self.named or of_index:
            return chosen
        try:
            if self._of_model and not Path(self._of_model.name).is_absolute():
                return self._of_model
            name = self._of_model.name if self._of_model else str(EncoderSettings().speaker)
            return find_encoder(name, "speaker")
        except UserError as error:
            raise type(error)(
                f"Finding speakers needs a speaker encoder, which encoder.speaker=NAME chooses. {error}"
            ) from error

    def embed(
        self, rows: pd.DataFrame, encoder: Encoder, elsewhere: Workers | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For rows from `in_windows`: each one's problem or "", and the usable ones' embeddings."""
        if encoder not in self._extractors:
            self._extractors[encoder] = Extractor(
                temporary_extraction(self._store, self._precision, speaker=encoder)
            )
        problems, found = self._extractors[encoder].run(
            with_margins(rows), lambda stored, keys: {"voices": voices_of(stored, keys)}, elsewhere
        )
        return problems, found.get("voices", np.empty((0, 0), np.float32))
