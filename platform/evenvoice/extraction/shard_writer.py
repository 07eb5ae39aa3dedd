"""A worker's part in extraction: decode a shard's clips once, encode them, and store the results."""

import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from evenvoice.corpora.audio import BadClip, read_clip
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.encoders.frames import FrameEncoder
from evenvoice.encoders.plugin_runner import PluginRunner
from evenvoice.encoders.speakers import SpeakerEncoder
from evenvoice.errors import UserError
from evenvoice.extraction.shards import Extraction, Shard
from evenvoice.hardware import is_out_of_memory
from evenvoice.store.features import FeatureTable


class ShardWriter:
    """Two threads may call `write`: one decodes or writes while the other has the encoders."""

    def __init__(
        self, extraction: Extraction, device: torch.device, decode: Callable[..., np.ndarray] | None = None
    ) -> None:
        self._extraction, self._device, self._decode = extraction, device, decode or read_clip
        self._encoders = threading.Lock()

    def write(self, shard: Shard) -> list[Path]:
        """Encode a shard's clips into the tables that lack them, and return the files written."""
        waves: dict[str, np.ndarray] = {}
        problems: dict[str, np.ndarray | str] = {}
        for clip, outcome in zip(shard.clips, shard.read(self._decode), strict=True):
            if isinstance(outcome, BadClip):
                problems[clip.key] = str(outcome)
            else:
                waves[clip.key] = outcome
        with self._encoders:
            encoded = self._encode_within_memory(list(waves.values()), shard.tables) if waves else {}
        written = []
        for table in shard.tables:
            arrays = {
                key: array if _is_finite(array) else "the encoder gave NaN or infinite values"
                for key, array in zip(waves, encoded.get(table, ()), strict=True)
            }
            written.append(table.write(arrays | problems))
        return written

    def _encode_within_memory(
        self, waves: list[np.ndarray], tables: frozenset[FeatureTable]
    ) -> dict[FeatureTable, list[np.ndarray]]:
        try:
            return self._encode(waves, tables)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            # No fault of the clip's, so it must not be stored as one.
            if len(waves) == 1:
                raise UserError(
                    f"One clip does not fit in the memory of a worker's {self._device.type.upper()}. "
                    "Use a smaller encoder, or larger workers."
                ) from error
        # Past the handler, the failed try's tensors are free.
        middle = len(waves) // 2
        first, second = (
            self._encode_within_memory(half, tables) for half in (waves[:middle], waves[middle:])
        )
        return {table: first[table] + second[table] for table in first}

    def _encode(
        self, waves: list[np.ndarray], tables: frozenset[FeatureTable]
    ) -> dict[FeatureTable, list[np.ndarray]]:
        extraction, encoded = self._extraction, {}
        if extraction.embeddings and extraction.embeddings in tables:
            encoded[extraction.embeddings] = list(self._speaker_encoder.embed(waves)[:, None])
        if extraction.statistics and tables - {extraction.embeddings}:
            wanted = {layers: table for layers, table in extraction.frames.items() if table in tables}
            all_layers = sorted({layer for layers in wanted for layer in layers})
            clips = self._frame_encoder.encode(waves, all_layers)
            encoded[extraction.statistics] = [
                clip.statistics.reshape(len(clip.statistics), -1) for clip in clips
            ]
            for layers, table in wanted.items():
                encoded[table] = [
                    _layers_of(clip.frames, all_layers, layers) for clip in clips if clip.frames is not None
                ]
        return encoded

    @cached_property
    def _frame_encoder(self) -> FrameEncoder | PluginRunner:
        encoder = self._extraction.frame_encoder
        assert encoder
        if isinstance(encoder, Checkpoint):
            return FrameEncoder(encoder, self._device, self._extraction.precision)
        return PluginRunner(self._extraction.code[encoder.name].method, self._device)

    @cached_property
    def _speaker_encoder(self) -> SpeakerEncoder | PluginRunner:
        encoder = self._extraction.speaker_encoder
        assert encoder
        if isinstance(encoder, Checkpoint):
            return SpeakerEncoder(encoder, self._device, self._extraction.precision)
        return PluginRunner(self._extraction.code[encoder.name].method, self._device)


def _layers_of(frames: np.ndarray, present: list[int], wanted: tuple[int, ...]) -> np.ndarray:
    if len(wanted) == len(present):
        return frames
    parts = np.hsplit(frames, len(present))
    return np.hstack([parts[present.index(layer)] for layer in wanted])


def _is_finite(array: np.ndarray) -> bool:
    # Frames are finite when their statistics are, and NumPy is slow in float16.
    return array.dtype == np.float16 or bool(np.isfinite(array).all())
