"""An emotion bundle, loaded: from audio to ratings."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from evenvoice.bundles import calibration
from evenvoice.bundles.embedder import Embedder
from evenvoice.bundles.features import Extractor, Workers, temporary_extraction, voices_of
from evenvoice.bundles.format import EmotionBundle
from evenvoice.bundles.lengths import UNRECORDED, join_parts
from evenvoice.bundles.pinning import at_place, require_revision
from evenvoice.bundles.rater import Rater
from evenvoice.bundles.sources import Audio, as_clips, default_ids, listed
from evenvoice.bundles.turns import Cutter, Cutting
from evenvoice.bundles.windows import MARGINS, in_parts, require_window, whole_clips
from evenvoice.corpora.sound import NOTHING_TO_RATE
from evenvoice.emotion.head_options import arguments_in, frame_layers
from evenvoice.encoders.lookup import Encoder, find_encoder, loaded_code
from evenvoice.encoders.settings import FRAME_STATISTICS
from evenvoice.errors import UserError
from evenvoice.extraction.shards import Extraction
from evenvoice.settings import EncoderPrecision
from evenvoice.store.embeddings import Embeddings
from evenvoice.store.features import StoredFeatures

if TYPE_CHECKING:
    from evenvoice.bundles.network import Network


class EmotionModel(Rater):
    """The encoders are loaded by the first prediction that needs them, and are then kept."""

    def __init__(
        self,
        folder: Path,
        bundle: EmotionBundle,
        store: Path,
        frame_encoder: str | None = None,
        speaker_encoder: str | None = None,
        precision: EncoderPrecision | None = None,
        may_use_gpu: bool = True,
        trusts_code: bool = False,
    ) -> None:
        super().__init__(folder, bundle, may_use_gpu)
        assert bundle.frame_encoder
        self.frame_encoder = frames = at_place(bundle.frame_encoder, frame_encoder, trusts_code)
        require_revision(frames, bundle.frame_encoder, "encoder.frames", loaded_code(frames))
        speaker = at_place(self._voices, speaker_encoder) if isinstance(self._voices, Encoder) else None
        if self._voices == "given" and speaker_encoder:
            speaker = find_encoder(speaker_encoder, "speaker")
        self.frame_layers = layers = frame_layers(self._head, bundle.layers, arguments_in(bundle.params))
        self._extraction = temporary_extraction(store, precision or bundle.precision, frames, layers, speaker)
        self.embedder = Embedder(store, precision, speaker_encoder, self._voices)
        self._extractor = Extractor(
            self._extraction, reader=f"{bundle.trial} {bundle.weights_digest} {self._head.version}"
        )

    def predict(
        self,
        audio: Audio | Sequence[Audio] | pd.Series,
        sample_rate: int | None = None,
        *,
        window: float | None = None,
        calibrate: str | None = None,
        ids: Sequence[str] | None = None,
        speakers: Sequence[str | None] | None = None,
        **cutting: Any,
    ) -> pd.DataFrame:
        """`id`, `start`, `end` and the ratings for paths, files' bytes or arrays of samples, in their order.

        For a Series of clips, the rows have its index.
        A silent clip or window has empty ratings. Raises UserError for any other that cannot be used.
        `cutting` takes `rttm`, `diarize` and the other fields of `Cutting`, which add the column `speaker`.
        """
        require_window(window)
        cutter = Cutter(Cutting(**cutting), self.embedder)
        sources = listed(audio)
        if not sources or any(len(given) != len(sources) for given in (ids, speakers) if given is not None):
            raise UserError("Give at least one clip. Any ids and speakers must be one for each clip.")
        names = default_ids(sources) if ids is None else list(map(str, ids))
        with as_clips(sources, sample_rate) as clips:
            if speakers is not None:
                clips["speaker"] = list(speakers)
            whole = whole_clips(clips.assign(_recording=names))
            rows, calibrate = self.cut(whole, cutter, window, calibrate)
            problems, predictions, _ = self._rate(rows, calibrate, None, None)
        # An id may be given twice, so until here a clip goes by its position.
        named = [
            names[int(clip)] + own.removeprefix(clip)
            for clip, own in zip(rows["_clip"], rows["id"], strict=True)
        ]
        for name, problem in zip(named, problems, strict=True):
            if problem not in ("", *NOTHING_TO_RATE):
                raise UserError(f"Clip {name} cannot be used: {problem}.")
        columns = {"id": named, "start": rows["start"].array, "end": rows["end"].array}
        if cutter.cutting.gives_speakers:
            columns["speaker"] = rows["speaker"].array
        table = pd.DataFrame(columns | self._flat_columns(predictions, problems == ""))
        if isinstance(audio, pd.Series) and len(audio) == len(sources):
            table.index = pd.Series(audio).index[rows["_clip"].astype(int)]
        return table

    def cut(
        self,
        clips: pd.DataFrame,
        cutter: Cutter,
        window: float | None,
        calibrate: str | None,
        embeddings: Embeddings | None = None,
        elsewhere: Workers | None = None,
    ) -> tuple[pd.DataFrame, str | None]:
        """The rows to rate for rows from `whole_clips`, and their calibration: for turns, by speaker."""
        is_by_turns = False
        if cutter.cutting.gives_speakers:
            way = calibration.chosen_way(self.bundle, calibrate, clips.assign(speaker=""), embeddings)
            is_by_turns = way == "clusters" and not calibrate and embeddings is None
        rows = cutter.rows(clips, window, self.bundle.lengths or UNRECORDED, self.targets.names, elsewhere)
        # An RTTM may name nobody.
        return rows, "speakers" if is_by_turns and rows["speaker"].notna().any() else calibrate

    def rate(
        self,
        rows: pd.DataFrame,
        calibrate: str | None = None,
        embeddings: Embeddings | None = None,
        elsewhere: Workers | None = None,
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """For rows from `in_windows`: each one's problem or "", and the usable ones with their predictions.

        Silent rows stay, with empty ratings. Labels are put on the model's scale too.
        """
        problems, predictions, clusters = self._rate(rows, calibrate, embeddings, elsewhere)
        stays = np.isin(problems, ["", *NOTHING_TO_RATE])
        rows = rows.drop(columns=["_recording", *MARGINS], errors="ignore")
        return problems, self._table(rows[stays], predictions, problems[stays] == "", clusters)

    def rate_alone(
        self, rows: pd.DataFrame, models: Sequence["EmotionModel"], elsewhere: Workers | None = None
    ) -> list[np.ndarray]:
        """Each model's rows × outputs, without calibration, and with NaN for a row that cannot be used.

        The clips are encoded once, so the models must be of this one's sweep and have its `frame_layers`.
        """

        def read(extraction: Extraction, keys: list[str]) -> dict[str, np.ndarray]:
            return {str(at): model._read(extraction, keys)["predictions"] for at, model in enumerate(models)}

        parts = in_parts(rows, self.bundle.lengths or UNRECORDED)
        problems, found = join_parts(parts, *self._extractor.run(parts, read, elsewhere, with_speakers=False))
        ratings = [np.full((len(rows), len(self.targets.outputs)), np.nan) for _ in models]
        for model, own, predictions in zip(models, ratings, found.values(), strict=False):
            own[problems == ""], _ = model._adjusted(predictions, rows[problems == ""], "none", None)
        return ratings

    def _rate(
        self, rows: pd.DataFrame, calibrate: str | None, given: Embeddings | None, elsewhere: Workers | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Every row's problem, and the usable rows' predictions and any pseudo-speakers."""
        way = calibration.chosen_way(self.bundle, calibrate, rows, given)
        embeds = way == "clusters" and given is None
        with_speakers = embeds and self._voices != FRAME_STATISTICS and self._has_speaker_encoder
        parts = in_parts(rows, self.bundle.lengths or UNRECORDED)
        problems, found = join_parts(parts, *self._extractor.run(parts, self._read, elsewhere, with_speakers))
        if not found:
            return problems, np.empty((0, len(self.targets.outputs))), None
        voices = found["voices"] if embeds else given
        return problems, *self._adjusted(found["predictions"], rows[problems == ""], way, voices)

    def _read(self, extraction: Extraction, keys: list[str]) -> dict[str, np.ndarray]:
        assert extraction.statistics
        stored = StoredFeatures(keys=keys, statistics=extraction.statistics, frames=extraction.frames)
        inputs = [stored.read(self.bundle.layers, pooled=True)] if self._head.traits["pooled"] else []
        inputs += [stored.read(self.frame_layers, pooled=False)] if self.frame_layers else []
        found = {"predictions": self.network(*inputs)}
        return (
            found | {"voices": voices_of(extraction, keys)}
            if extraction.embeddings or self._voices == FRAME_STATISTICS
            else found
        )

    @cached_property
    def _has_speaker_encoder(self) -> bool:
        """Only calibration needs that encoder, so only calibration is refused without it."""
        if not (speaker := self._extraction.speaker_encoder):
            raise UserError(
                f"The sweep of {self.bundle.name} had its speaker embeddings from a file. To calibrate, set "
                "data.speaker_embeddings=FILE or encoder.speaker=NAME, or calibrate by `speakers` or `none`."
            )
        if isinstance(self._voices, Encoder):
            require_revision(speaker, self._voices, "encoder.speaker", self._extraction.code)
        return True

    @cached_property
    def network(self) -> "Network":
        # Importing torch takes seconds, which a mistake in the arguments should not wait for.
        from evenvoice.bundles.network import Network

        assert self._extraction.shape
        return Network(
            self.folder,
            self.bundle,
            self._head,
            self._arrays,
            self._extraction.shape,
            self._may_use_gpu,
            self.frame_encoder,
        )
